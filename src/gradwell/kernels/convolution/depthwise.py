"""Convolution with one filter for each channel. There is no matrix product: lanes are channels throughout.

The filters come as a single group, with an output for every channel and one input.
"""

from gradwell.compiler.language import Buffer, Vector, fma, load, scratch, store, target, tasks
from gradwell.compiler.types import int64
from gradwell.kernels.convolution.filter_sums import Block, Split, sum_over_boxes
from gradwell.kernels.convolution.layouts import Bias, Filters, Images, copy_in
from gradwell.kernels.convolution.windows import Axis, Box, Boxes, Taps, add_tile, window_of
from gradwell.kernels.tiles import Tile, for_row_tiles, zero_tile
from gradwell.kernels.vectors import ceil_div
from gradwell.runtime.kernel import kernel

_EACH_PIXEL = Axis(taps=1, stride=1, dilation=1, padding=0)
_TAPS_AT_ONCE = 3  # they share a load of the output's gradient, and 3 divides the usual 9


def _load_panel(buffer: Buffer) -> list[Vector]:
    width = target().lanes(buffer.dtype)
    return [load(buffer, v * width, width) for v in range(target().tile_vectors)]


def _add_lane_products(tile: Tile, rows: list[Buffer], factors: Buffer) -> Tile:
    shared = _load_panel(factors)
    return [
        [fma(a, b, total) for a, b, total in zip(_load_panel(row), shared, sums)]
        for row, sums in zip(rows, tile)
    ]


@kernel
def convolve(
    source: Images, filters: Filters, bias: Bias, out: Images, axes: tuple[Axis, Axis], boxes: Boxes
) -> None:
    """A task is one box and one panel of channels."""
    dtype = out.data.dtype
    panel = target().tile_columns(dtype)
    cycles = boxes.pixels() * (filters.taps + 16)

    for index, block in tasks(boxes.total(), ceil_div(filters.outputs, panel), cost=cycles):
        window, channel = window_of(boxes.at(index), axes), block * panel
        channels, pixels = min(panel, filters.outputs - channel), window.pixels()
        reads, writes = scratch(int64, pixels), scratch(int64, pixels)
        patch = scratch(dtype, (window.input_pixels() + 1) * panel)
        packed = scratch(dtype, filters.taps * panel)
        sums = scratch(dtype, window.output_pixels() * panel)
        window.list_inputs(reads, panel)
        window.list_outputs(writes, panel)
        bias.copy_to(sums, channel, channels, panel)
        window.start_sums(sums, panel, panel)
        window.gather(source, channel, channels, patch, panel, panel)
        copy_in(*filters.pair((0, channel, 0), 1, packed, panel, panel), channels, panel)

        def add_phase(down: Taps, across: Taps, first_pixel: int) -> None:
            def add_pixels(first: int, height: int) -> None:
                rows = [patch + reads[min(first + i, pixels - 1)] for i in range(height)]

                def add_tap(tile: Tile, tap: int, shift: int) -> Tile:
                    return _add_lane_products(
                        tile, [row + shift * panel for row in rows], packed + tap * panel
                    )

                tile = window.add_taps(zero_tile(dtype, height, target().tile_vectors), down, across, add_tap)
                add_tile(tile, sums + first_pixel * panel, writes, first, pixels)

            for_row_tiles(pixels, add_pixels)

        window.for_phases(add_phase)
        window.scatter(out, channel, channels, sums, panel)


@kernel
def weight_gradient(
    source: Images, out_gradient: Images, gradient: Filters, axes: tuple[Axis, Axis], split: Split
) -> None:
    dtype, taps = gradient.data.dtype, gradient.taps
    width, panel = target().lanes(dtype), target().tile_columns(dtype)

    def add_box(box: Box, block: Block, sums: Buffer) -> None:
        window = window_of(box, axes)
        reads = scratch(int64, window.pixels())
        patch = scratch(dtype, (window.input_pixels() + 1) * panel)
        factors = scratch(dtype, (window.pixels() + 1) * panel)
        window.list_inputs(reads, panel)
        for column in range(0, block.outputs, panel):
            channel, channels = block.first_output + column, min(panel, block.outputs - column)
            window.gather(source, channel, channels, patch, panel, panel)
            itself = window_of(box, (_EACH_PIXEL, _EACH_PIXEL))
            itself.gather(out_gradient, channel, channels, factors, panel, panel)
            for first in range(0, taps, _TAPS_AT_ONCE):
                rows = [
                    patch + window.shift_of(min(first + i, taps - 1)) * panel for i in range(_TAPS_AT_ONCE)
                ]
                tile = zero_tile(dtype, _TAPS_AT_ONCE, target().tile_vectors)
                for pixel in range(window.pixels()):
                    place = reads[pixel]
                    tile = _add_lane_products(tile, [row + place for row in rows], factors + pixel * panel)
                for i, row in enumerate(tile):
                    if first + i < taps:
                        out = sums + (column * taps + (first + i) * panel)
                        for v, total in enumerate(_load_panel(out)):
                            store(out, v * width, total + row[v])

    sum_over_boxes(gradient, split, add_box)
