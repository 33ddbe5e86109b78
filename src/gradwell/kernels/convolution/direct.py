"""Convolution as matrix products whose A is never built: its rows are pointers into a patch.

One panel of B is packed at a time and stays in L1, while the patch and the sums pass by it from L2.
"""

from gradwell.compiler.language import Buffer, load, prefetch, scratch, target, tasks
from gradwell.compiler.types import int64
from gradwell.kernels.convolution.filter_sums import Block, Split, sum_over_boxes
from gradwell.kernels.convolution.layouts import Bias, Filters, Images, Patch, copy_in, skewed
from gradwell.kernels.convolution.windows import (
    Axis,
    Box,
    Boxes,
    Taps,
    Window,
    add_tile,
    block_for_threads,
    window_of,
)
from gradwell.kernels.epilogue import Epilogue
from gradwell.kernels.tiles import Tile, add_products, add_scaled, for_row_tiles, zero_tile
from gradwell.kernels.vectors import CACHE_LINE_BYTES, ceil_div, round_up
from gradwell.runtime.kernel import kernel


@kernel
def convolve(
    epilogue: Epilogue,
    source: Images,
    filters: Filters,
    bias: Bias,
    out: Images,
    axes: tuple[Axis, Axis],
    boxes: Boxes,
    most_outputs: int,
    block_inputs: int,
) -> None:
    """A task is one box and up to `most_outputs` filters. It reads `block_inputs` channels at a time."""
    dtype = out.data.dtype
    width, panel = target().lanes(dtype), target().tile_columns(dtype)
    block_outputs = block_for_threads(filters.outputs, most_outputs, panel, boxes.total() * filters.groups)
    pitch = skewed(block_outputs, dtype.itemsize)
    cycles = boxes.pixels() * block_outputs * (filters.inputs * filters.taps + 16) // panel
    grid = boxes.total(), filters.groups, ceil_div(filters.outputs, block_outputs)

    for index, group, block in tasks(*grid, cost=cycles):
        window, first_output = window_of(boxes.at(index), axes), block * block_outputs
        outputs = min(block_outputs, filters.outputs - first_output)
        reads, writes = scratch(int64, window.pixels()), scratch(int64, window.pixels())
        patch = scratch(dtype, window.input_pixels() * block_inputs + width)
        own = scratch(dtype, 0 if filters.packed_inputs else filters.taps * block_inputs * panel)
        sums = scratch(dtype, window.output_pixels() * pitch)
        window.list_inputs(reads, 1)
        window.list_outputs(writes, pitch)
        bias.copy_to(sums, group * filters.outputs + first_output, outputs, block_outputs)
        window.start_sums(sums, pitch, round_up(outputs, panel))
        for first_input in range(0, filters.inputs, block_inputs):
            inputs = min(block_inputs, filters.inputs - first_input)
            window.gather(source, group * filters.inputs + first_input, inputs, patch, inputs, inputs)
            for column in range(0, outputs, panel):
                first = group, first_output + column, first_input
                if filters.packed_inputs:
                    packed = filters.packed_panel(*first)
                else:
                    packed = own
                    _pack_panel(filters, first, inputs, own)
                _add_panel(
                    window, patch, reads, inputs, packed, sums + column, writes, pitch, filters.packed_inputs
                )
        window.scatter(out, group * filters.outputs + first_output, outputs, sums, pitch)
        window.box.finish(epilogue, out, group * filters.outputs + first_output, outputs)


@kernel
def pack(filters: Filters, packed: Filters) -> None:
    """Write every panel that `convolve` would pack, for filters that never change."""
    panel, block = target().tile_columns(filters.data.dtype), packed.packed_inputs
    grid = filters.groups, ceil_div(filters.inputs, block), ceil_div(filters.outputs, panel)
    for group, layer, index in tasks(*grid, cost=8 * filters.taps * block):
        first = group, index * panel, layer * block
        _pack_panel(filters, first, min(block, filters.inputs - layer * block), packed.packed_panel(*first))


def _pack_panel(filters: Filters, first: tuple[int, int, int], inputs: int, packed: Buffer) -> None:
    panel = target().tile_columns(packed.dtype)
    sides = filters.pair(first, inputs, packed, panel, inputs * panel)
    copy_in(*sides, min(panel, filters.outputs - first[1]), panel)


def _add_panel(
    window: Window,
    patch: Buffer,
    reads: Buffer,
    inputs: int,
    packed: Buffer,
    sums: Buffer,
    writes: Buffer,
    pitch: int,
    is_streamed: int,
) -> None:
    """With `is_streamed` the next panel follows this one in memory, and each tile fetches a part of it."""
    panel, pixels, horizontal = target().tile_columns(sums.dtype), window.pixels(), window.axes[1]
    line, size = (
        CACHE_LINE_BYTES // sums.dtype.itemsize,
        window.axes[0].taps * horizontal.taps * inputs * panel,
    )
    lines = ceil_div(size * target().tile_rows, pixels * line * window.axes[0].taps) if is_streamed else 0

    def add_phase(down: Taps, across: Taps, first_pixel: int) -> None:
        depth = inputs
        if horizontal.dilation == 1 and horizontal.spread == 1:
            # A filter's row reads neighbouring pixels: one long run, even if there are few channels.
            depth, across = inputs * horizontal.taps, Taps(1, 0, 1, 0, 1)

        def add_pixels(first: int, height: int) -> None:
            rows = [patch + reads[min(first + i, pixels - 1)] * inputs for i in range(height)]

            def add_tap(tile: Tile, tap: int, shift: int) -> Tile:
                ahead = (first // target().tile_rows * window.axes[0].taps + tap // horizontal.taps) * lines
                for i in range(lines):
                    prefetch(packed, size + (ahead + i) * line)
                shifted = [row + shift * inputs for row in rows]
                return add_products(tile, shifted, 1, packed + tap * inputs * panel, panel, depth)

            tile = window.add_taps(
                zero_tile(sums.dtype, height, target().tile_vectors), down, across, add_tap
            )
            add_tile(tile, sums + first_pixel * pitch, writes, first, pixels)

        for_row_tiles(pixels, add_pixels)

    window.for_phases(add_phase)


@kernel
def weight_gradient(
    source: Images, out_gradient: Images, gradient: Filters, axes: tuple[Axis, Axis], split: Split
) -> None:
    """A has a row for each tap and input channel, B is the output's gradient, and pixels are the depth."""
    dtype, taps = gradient.data.dtype, gradient.taps
    width, panel = target().lanes(dtype), target().tile_columns(dtype)

    def add_box(box: Box, block: Block, sums: Buffer) -> None:
        window, rows = window_of(box, axes), taps * block.inputs
        pitch = skewed(block.inputs, dtype.itemsize) if block.inputs > 2 * width else block.inputs
        reads, shifts, writes = scratch(int64, window.pixels()), scratch(int64, rows), scratch(int64, rows)
        patch = scratch(dtype, window.input_pixels() * pitch + width)
        packed = scratch(dtype, window.pixels() * panel)
        window.list_inputs(reads, pitch)
        first_input = block.group * gradient.inputs + block.first_input
        window.gather(source, first_input, block.inputs, patch, pitch, block.inputs)
        for tap in range(taps):
            shift = window.shift_of(tap) * pitch
            for channel in range(block.inputs):
                shifts[tap * block.inputs + channel] = shift + channel
                writes[tap * block.inputs + channel] = (channel * taps + tap) * panel

        for column in range(0, block.outputs, panel):
            channel = block.group * gradient.outputs + block.first_output + column
            for image in range(box.images):
                plane = out_gradient.at(box.image + image, channel, box.row, box.column)
                part = Patch(packed + image * box.rows * box.columns * panel, box.columns * panel, panel)
                copy_in(plane, part, box.rows, box.columns, min(panel, block.outputs - column), panel)

            def add_rows(first: int, height: int) -> None:
                a_rows = [patch + shifts[min(first + i, rows - 1)] for i in range(height)]
                tile = zero_tile(dtype, height, target().tile_vectors)
                for pixel in range(window.pixels()):
                    b_row = [load(packed, pixel * panel + j, width) for j in range(0, panel, width)]
                    place = reads[pixel]
                    tile = [add_scaled(row, a_row[place], b_row) for row, a_row in zip(tile, a_rows)]
                add_tile(tile, sums + column * rows, writes, first, rows)

            for_row_tiles(rows, add_rows)

    sum_over_boxes(gradient, split, add_box)
