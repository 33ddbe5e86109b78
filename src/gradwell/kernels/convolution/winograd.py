"""3x3 convolution with stride 1 by Winograd's method: 36 multiplications for 16 outputs, in place of 144.

Tiles of the input and the filters are each spread over 36 positions (`transforms.py`). Each position is then
one matrix product, of tiles by input channels by output channels, and the 36 results fold into the output.

An infinity would turn its whole tile into NaN, and the transforms can overflow where the true result doesn't.
So these kernels raise OverflowError if a result isn't finite, and the caller computes it directly.
"""

from collections.abc import Callable

from gradwell.compiler.language import (
    Buffer,
    Vector,
    any_lane,
    fma,
    load,
    out_of_line,
    scratch,
    splat,
    store,
    target,
    tasks,
    unroll,
)
from gradwell.kernels.convolution.filter_sums import Block, Split, sum_over_boxes
from gradwell.kernels.convolution.layouts import (
    Bias,
    Filters,
    Images,
    Patch,
    copy_in,
    copy_out,
    gather,
    skewed,
)
from gradwell.kernels.convolution.transforms import (
    FILTER,
    POINTS,
    POSITIONS,
    TILE,
    Column,
    fold_filter,
    fold_output,
    on_both_axes,
    spread_filter,
    spread_input,
    spread_output,
)
from gradwell.kernels.convolution.windows import Box, Boxes, block_for_threads
from gradwell.kernels.epilogue import Epilogue
from gradwell.kernels.tiles import Matrix, add_products, for_row_tiles, zero_tile
from gradwell.kernels.vectors import ceil_div, round_up
from gradwell.runtime.kernel import kernel

_TAPS = FILTER * FILTER
_STRIP = 32  # channels that are transformed at a time: whole cache lines, in a patch that stays in L2


def _tiles_of(box: Box) -> int:
    return box.images * ceil_div(box.rows, TILE) * ceil_div(box.columns, TILE)


def _most_tiles(boxes: Boxes) -> int:
    return _tiles_of(Box(0, 0, 0, *boxes.each))


@kernel
def convolve(
    epilogue: Epilogue,
    source: Images,
    filters: Filters,
    bias: Bias,
    out: Images,
    padding: tuple[int, int],
    boxes: Boxes,
    depth: int,
    shares_filters: int,
) -> None:
    """A task spreads the input of one box, and multiplies it by a strip of filters at a time.

    The products are `depth` input channels deep. With `shares_filters`, all the filters are spread first.
    Without it each task spreads its own, six positions at a time, and they never leave its L2 cache.
    It is a run-time flag, since one network often needs both.
    """
    dtype = out.data.dtype
    panel = target().tile_columns(dtype)
    strip = round_up(_STRIP, panel)
    strips, layers = ceil_div(filters.outputs, strip), ceil_div(filters.inputs, depth)
    # From one position to the next: in the spread filters, the spread input and the products.
    filter_step, input_step, product_step = [
        skewed(size, dtype.itemsize)
        for size in (depth * strip, _most_tiles(boxes) * depth, _with_spare_rows(_most_tiles(boxes)) * strip)
    ]

    def part_of(group: int, first_output: int, layer: int) -> Block:
        sizes = min(strip, filters.outputs - first_output), min(depth, filters.inputs - layer * depth)
        return Block(group, first_output, layer * depth, *sizes)

    def shared_part(group: int, first_output: int, layer: int) -> Buffer:
        return shared + ((group * strips + first_output // strip) * layers + layer) * POSITIONS * filter_step

    shared_layers = layers if shares_filters else 0
    shared = scratch(dtype, filters.groups * strips * shared_layers * POSITIONS * filter_step)
    for group, index, layer in tasks(filters.groups, strips, shared_layers, cost=depth * strip * 8):
        part, packed = part_of(group, index * strip, layer), scratch(dtype, _TAPS * depth * strip)
        _pack_filters(filters, part, packed)
        for row in range(POINTS):
            spread = shared_part(group, index * strip, layer) + row * POINTS * filter_step
            _spread_filters(packed, part, row, spread, filter_step)

    block_outputs = block_for_threads(filters.outputs, filters.outputs, strip, boxes.total() * filters.groups)
    cycles = _most_tiles(boxes) * POSITIONS * filters.inputs * block_outputs // panel
    grid = boxes.total(), filters.groups, ceil_div(filters.outputs, block_outputs)

    for index, group, block in tasks(*grid, cost=cycles):
        box = boxes.at(index)
        inputs = scratch(dtype, layers * POSITIONS * input_step)
        products = scratch(dtype, POSITIONS * product_step)
        packed, own = [
            scratch(dtype, 0 if shares_filters else size)
            for size in (_TAPS * depth * strip, POINTS * filter_step)
        ]
        for layer in range(layers):
            thickness = min(depth, filters.inputs - layer * depth)
            for first in range(0, thickness, _STRIP):
                channels = group * filters.inputs + layer * depth + first, min(_STRIP, thickness - first)
                spread = Patch(inputs + (layer * POSITIONS * input_step + first), input_step, depth)
                _spread_tiles(spread_input, POINTS, source, box, padding, channels, _STRIP, spread)

        for first_output in range(
            block * block_outputs, min((block + 1) * block_outputs, filters.outputs), strip
        ):
            for layer in range(layers):
                part = part_of(group, first_output, layer)
                if not shares_filters:
                    _pack_filters(filters, part, packed)
                for row in range(POINTS):
                    if shares_filters:
                        panels = shared_part(group, first_output, layer) + row * POINTS * filter_step
                    else:
                        panels = own
                        _spread_filters(packed, part, row, own, filter_step)
                    for column in range(POINTS):
                        position = row * POINTS + column
                        a = Matrix(inputs + (layer * POSITIONS + position) * input_step, depth, 1)
                        b, c = panels + column * filter_step, products + position * product_step
                        _multiply(a, b, c, strip, (_tiles_of(box), part.inputs, part.outputs), layer > 0)
            channels = group * filters.outputs + first_output, min(strip, filters.outputs - first_output)
            _fold_tiles(Patch(products, product_step, strip), bias, out, box, channels)
            box.finish(epilogue, out, *channels)


def _with_spare_rows(rows: int) -> int:
    return rows + target().tile_rows - 1


def _multiply(
    a: Matrix, panels: Buffer, c: Buffer, pitch: int, sizes: tuple[int, int, int], add: bool
) -> None:
    """`multiply_block` without the edges, which shallow products can't afford: C has room to spare."""
    rows, depth, columns = sizes
    width, panel, vectors = target().lanes(c.dtype), target().tile_columns(c.dtype), target().tile_vectors

    def multiply_rows(row: int, height: int) -> None:
        a_rows = [a.at(min(row + i, rows - 1), 0).data for i in range(height)]
        for column in range(0, columns, panel):
            out, tile = c + (row * pitch + column), zero_tile(c.dtype, height, vectors)
            if add:
                tile = [
                    [load(out, i * pitch + v * width, width) for v in range(vectors)] for i in range(height)
                ]
            tile = add_products(tile, a_rows, a.column_stride, panels + column * depth, panel, depth)
            for i in unroll(height):
                for v in unroll(vectors):
                    store(out, i * pitch + v * width, tile[i][v])

    for_row_tiles(rows, multiply_rows)


@out_of_line
def _pack_filters(filters: Filters, part: Block, packed: Buffer) -> None:
    """Panels of outputs, each ordered by input and then tap."""
    panel = target().tile_columns(packed.dtype)
    for column in range(0, part.outputs, panel):
        first = part.group, part.first_output + column, part.first_input
        out = packed + column * part.inputs * _TAPS
        if filters.packed_inputs:
            _reorder_panel(filters, first, part.inputs, out)
        else:
            sides = filters.pair(first, part.inputs, out, _TAPS * panel, panel)
            copy_in(*sides, min(panel, part.outputs - column), panel)


def _reorder_panel(filters: Filters, first: tuple[int, int, int], inputs: int, out: Buffer) -> None:
    """From filters that were packed for the direct path, so that one copy serves every size of image."""
    group, first_output, first_input = first
    width, panel, block = target().lanes(out.dtype), target().tile_columns(out.dtype), filters.packed_inputs
    for start in range(first_input - first_input % block, first_input + inputs, block):
        source, size = filters.packed_panel(group, first_output, start), min(block, filters.inputs - start)
        for tap in range(_TAPS):
            for input in range(max(start, first_input), min(start + size, first_input + inputs)):
                for lane in unroll(0, panel, width):
                    value = load(source, (tap * size + input - start) * panel + lane, width)
                    store(out, ((input - first_input) * _TAPS + tap) * panel + lane, value)


@out_of_line
def _spread_filters(packed: Buffer, part: Block, row: int, spread: Buffer, step: int) -> None:
    """One row of six positions, `step` apart, each as the panels that `_multiply` takes."""
    dtype = packed.dtype
    width, panel = target().lanes(dtype), target().tile_columns(dtype)
    matrix = scratch(dtype, FILTER * POINTS)
    for i in unroll(FILTER):
        for j, entry in enumerate(spread_filter([dtype(1 if k == i else 0) for k in range(FILTER)])):
            matrix[i * POINTS + j] = entry
    top, middle, bottom = [matrix[i * POINTS + row] for i in range(FILTER)]
    for index in range(ceil_div(part.outputs, panel) * part.inputs):
        for lane in unroll(0, panel, width):
            g = [load(packed, (index * _TAPS + tap) * panel + lane, width) for tap in range(_TAPS)]
            mixed = [fma(g[j + 6], bottom, fma(g[j + 3], middle, g[j] * top)) for j in range(FILTER)]
            for j, value in enumerate(spread_filter(mixed)):
                store(spread, j * step + index * panel + lane, value)


def _spread_tiles(
    transform: Callable[[Column], Column],
    size: int,
    images: Images,
    box: Box,
    padding: tuple[int, int],
    channels: tuple[int, int],
    pitch: int,
    spread: Patch,
) -> None:
    """Transform the box's tiles, `size` pixels a side. `spread` has a row for each position.

    `channels` is the first and how many, at most `pitch`. They are written in whole vectors.
    """
    dtype = images.data.dtype
    width, rows, columns = target().lanes(dtype), ceil_div(box.rows, TILE), ceil_div(box.columns, TILE)
    height, breadth = rows * TILE + size - TILE, columns * TILE + size - TILE
    patch = Patch(scratch(dtype, height * breadth * pitch + width), breadth * pitch, pitch)
    room = channels[1] if size == POINTS else pitch
    for image in range(box.images):
        first = box.image + image, channels[0], box.row - padding[0], box.column - padding[1]
        gather(images, first, (channels[1], height, breadth), patch, room)
        for row in range(rows):
            for column in range(columns):
                pixels, tile = patch.at(row * TILE, column * TILE), (image * rows + row) * columns + column
                for lane in range(0, room, width):
                    on_both_axes(
                        transform,
                        size,
                        lambda i, j: load(pixels.at(i, j).data, lane, width),
                        lambda i, j, value: store(spread.at(i * POINTS + j, tile).data, lane, value),
                    )


@out_of_line
def _fold_tiles(products: Patch, bias: Bias, out: Images, box: Box, channels: tuple[int, int]) -> None:
    dtype, pitch = out.data.dtype, products.column_stride
    width, rows, columns = target().lanes(dtype), ceil_div(box.rows, TILE), ceil_div(box.columns, TILE)
    patch = Patch(scratch(dtype, rows * columns * TILE * TILE * pitch), columns * TILE * pitch, pitch)
    offsets, zeros = scratch(dtype, pitch), splat(dtype(0), width)
    bias.copy_to(offsets, *channels, pitch)
    for image in range(box.images):
        for row in range(rows):
            for column in range(columns):
                pixels, tile = patch.at(row * TILE, column * TILE), (image * rows + row) * columns + column
                for lane in range(0, channels[1], width):
                    offset = load(offsets, lane, width)
                    zeros += 0 * on_both_axes(
                        fold_output,
                        POINTS,
                        lambda i, j: load(products.at(i * POINTS + j, tile).data, lane, width),
                        lambda i, j, value: store(pixels.at(i, j).data, lane, value + offset),
                    )
        plane = out.at(box.image + image, channels[0], box.row, box.column)
        copy_out(plane, patch, box.rows, box.columns, channels[1])
    _require_finite(zeros)


def _require_finite(times_zero: Vector) -> None:
    if any_lane(times_zero != 0):
        raise OverflowError("A Winograd convolution's result isn't finite.")


@kernel
def weight_gradient(
    source: Images, out_gradient: Images, gradient: Filters, padding: tuple[int, int], split: Split
) -> None:
    """Tiles are the depth of these products: a strip of the spread input, by a panel of spread gradients.

    The strip stays in L2 while the panels stream past it, and each set of 36 products is folded at once.
    """
    dtype = gradient.data.dtype
    panel = target().tile_columns(dtype)
    input_step, output_step, product_step = [
        skewed(size, dtype.itemsize)
        for size in (
            _most_tiles(split.boxes) * _STRIP,
            _most_tiles(split.boxes) * panel,
            _with_spare_rows(_STRIP) * panel,
        )
    ]

    def add_box(box: Box, block: Block, sums: Buffer) -> None:
        panels = ceil_div(block.outputs, panel)
        outputs = scratch(dtype, panels * POSITIONS * output_step)
        inputs, products = scratch(dtype, POSITIONS * input_step), scratch(dtype, POSITIONS * product_step)
        for index in range(panels):
            first_output = block.group * gradient.outputs + block.first_output + index * panel
            channels = first_output, min(panel, block.outputs - index * panel)
            spread = Patch(outputs + index * POSITIONS * output_step, output_step, panel)
            _spread_tiles(spread_output, TILE, out_gradient, box, (0, 0), channels, panel, spread)
        for first in range(0, block.inputs, _STRIP):
            rows = min(_STRIP, block.inputs - first)
            channels = block.group * gradient.inputs + block.first_input + first, rows
            spread = Patch(inputs, input_step, _STRIP)
            _spread_tiles(spread_input, POINTS, source, box, padding, channels, _STRIP, spread)
            for index in range(panels):
                for position in range(POSITIONS):
                    a = Matrix(inputs + position * input_step, 1, _STRIP)
                    b = outputs + (index * POSITIONS + position) * output_step
                    _multiply(
                        a, b, products + position * product_step, panel, (rows, _tiles_of(box), panel), False
                    )
                first_sum = (index * block.inputs + first) * _TAPS * panel
                _fold_filters(Patch(products, product_step, panel), rows, sums + first_sum)

    sum_over_boxes(gradient, split, add_box)


def _fold_filters(products: Patch, rows: int, sums: Buffer) -> None:
    width, panel = target().lanes(sums.dtype), target().tile_columns(sums.dtype)
    zeros = splat(sums.dtype(0), width)
    for row in range(rows):
        for lane in range(0, panel, width):

            def add(i: int, j: int, value: Vector) -> None:
                place = (row * _TAPS + i * FILTER + j) * panel + lane
                store(sums, place, load(sums, place, width) + value)

            zeros += 0 * on_both_axes(
                fold_filter,
                POINTS,
                lambda i, j: load(products.at(i * POINTS + j, row).data, lane, width),
                add,
            )
    _require_finite(zeros)
