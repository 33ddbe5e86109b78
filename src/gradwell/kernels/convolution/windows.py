"""Boxes of output pixels, which are the units of work, and the window of the input that each one reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradwell.compiler.language import Buffer, load, store, target, thread_count
from gradwell.kernels.convolution.layouts import Images, Patch, copy_out, gather
from gradwell.kernels.epilogue import Block, Epilogue
from gradwell.kernels.tiles import Tile
from gradwell.kernels.vectors import ceil_div, even_block, offset_of, round_up


class Taps(NamedTuple):
    """Evenly spaced taps along one axis, and how far into the window each one reads."""

    total: int
    first: int
    step: int
    first_shift: int
    shift_step: int


class Axis(NamedTuple):
    """Tap `t` of output `o` reads the input at `(o * stride + t * dilation - padding) / spread`.

    It reads nothing unless that is a whole number, so the outputs fall into `spread` phases, each with its
    own taps. At least one of `stride` and `spread` is 1.
    """

    taps: int
    stride: int
    dilation: int
    padding: int
    spread: int = 1

    def first_input(self, output: int) -> int:
        return (output * self.stride - self.padding) // self.spread

    def inputs(self, outputs: int) -> int:
        reach = (round_up(outputs, self.spread) - 1) * self.stride + (self.taps - 1) * self.dilation
        needed = (reach + -self.padding % self.spread) // self.spread + 1
        # Through to the end of the last stride, since whole rows of an image are copied fastest.
        return max(needed, outputs * self.stride // self.spread)

    def taps_of(self, phase: int) -> Taps:
        offset = phase + -self.padding % self.spread
        count, first, step = 0, 0, 1
        for tap in range(self.taps):
            if (offset + tap * self.dilation) % self.spread == 0:
                first = tap if count == 0 else first
                step = tap - first if count == 1 else step
                count += 1
        shift = (offset + first * self.dilation) // self.spread
        return Taps(count, first, step, shift, step * self.dilation // self.spread)


class Box(NamedTuple):
    image: int
    row: int
    column: int
    images: int
    rows: int
    columns: int

    def finish(self, epilogue: Epilogue, out: Images, channel: int, channels: int) -> None:
        """Run the epilogue on these channels of the box. Whole rows of an image follow on from each other."""
        lines = 1 if self.columns == out.width else self.rows
        pixels = self.columns * self.rows if self.columns == out.width else self.columns
        _, channel_stride, _, column_stride = out.strides
        runs = (channels, pixels, channel_stride) if column_stride == 1 else (pixels, channels, column_stride)
        for image in range(self.image, self.image + self.images):
            for row in range(self.row, self.row + lines):
                start = offset_of((image, channel, row, self.column), out.strides)
                epilogue.run(Block(start, *runs, channel))


class Boxes(NamedTuple):
    """Images, rows and columns: of the whole output, and of each box but those at its far edges."""

    whole: tuple[int, ...]
    each: tuple[int, ...]

    def total(self) -> int:
        images, rows, columns = [ceil_div(whole, each) for whole, each in zip(self.whole, self.each)]
        return images * rows * columns

    def pixels(self) -> int:
        return self.each[0] * self.each[1] * self.each[2]

    def at(self, index: int) -> Box:
        rest, column = divmod(index, ceil_div(self.whole[2], self.each[2]))
        image, row = divmod(rest, ceil_div(self.whole[1], self.each[1]))
        first = [place * each for place, each in zip((image, row, column), self.each)]
        sizes = [min(each, whole - start) for each, whole, start in zip(self.each, self.whole, first)]
        return Box(*first, *sizes)


def block_for_threads(total: int, most: int, multiple: int, other_tasks: int) -> int:
    """A block of at most about `most`, cut finer if the tasks then divide evenly among the threads."""
    blocks, threads = ceil_div(total, most), thread_count()
    while (
        blocks * other_tasks % threads != 0
        and blocks * other_tasks < 4 * threads
        and blocks * multiple < total
    ):
        blocks += 1
    return even_block(total, ceil_div(total, blocks), multiple)


class Window(NamedTuple):
    """What a box reads, as a patch of `height` by `width` pixels for each image, and what it writes.

    `rows` and `columns` count the outputs of one phase. The box's results are summed in scratch memory that
    has room for that many in every phase.
    """

    box: Box
    axes: tuple[Axis, Axis]
    rows: int
    columns: int
    height: int
    width: int

    def pixels(self) -> int:
        return self.box.images * self.rows * self.columns

    def input_pixels(self) -> int:
        return self.box.images * self.height * self.width

    def output_pixels(self) -> int:
        return self.pixels() * self.axes[0].spread * self.axes[1].spread

    def list_inputs(self, places: Buffer, pitch: int) -> None:
        """Where in the patch each pixel of a phase starts to read, if pixels are `pitch` apart."""
        steps = self.height * self.width, self.axes[0].stride * self.width, self.axes[1].stride
        self._list(places, [step * pitch for step in steps])

    def list_outputs(self, places: Buffer, pitch: int) -> None:
        """Where among the sums each pixel of the first phase is."""
        row_step = self.axes[0].spread * self.axes[1].spread * self.columns
        self._list(places, [step * pitch for step in (self.rows * row_step, row_step, self.axes[1].spread)])

    def _list(self, places: Buffer, steps: Sequence[int]) -> None:
        for image in range(self.box.images):
            for row in range(self.rows):
                for column in range(self.columns):
                    place = image * steps[0] + row * steps[1] + column * steps[2]
                    places[(image * self.rows + row) * self.columns + column] = place

    def for_phases(self, run: Callable[[Taps, Taps, int], None]) -> None:
        """Call `run` with the taps of each phase that has any, and the place of its first output pixel."""
        vertical, horizontal = self.axes
        for row in range(vertical.spread):
            down = vertical.taps_of(row)
            for column in range(horizontal.spread):
                across = horizontal.taps_of(column)
                if down.total * across.total > 0:
                    run(down, across, row * self.columns * horizontal.spread + column)

    def add_taps(self, tile: Tile, down: Taps, across: Taps, add: Callable[[Tile, int, int], Tile]) -> Tile:
        """Fold `add(tile, tap, shift)` over the taps. The shift counts pixels of the patch."""
        for i in range(down.total):
            tap = (down.first + i * down.step) * self.axes[1].taps + across.first
            shift = (down.first_shift + i * down.shift_step) * self.width + across.first_shift
            for j in range(across.total):
                tile = add(tile, tap + j * across.step, shift + j * across.shift_step)
        return tile

    def shift_of(self, tap: int) -> int:
        """How many pixels into the patch a tap reads, when there is only one phase."""
        row, column = divmod(tap, self.axes[1].taps)
        return row * self.axes[0].dilation * self.width + column * self.axes[1].dilation

    def gather(
        self, source: Images, channel: int, channels: int, patch: Buffer, pitch: int, room: int
    ) -> None:
        row, column = self.axes[0].first_input(self.box.row), self.axes[1].first_input(self.box.column)
        for image in range(self.box.images):
            part = Patch(patch + image * self.height * self.width * pitch, self.width * pitch, pitch)
            first = self.box.image + image, channel, row, column
            gather(source, first, (channels, self.height, self.width), part, room)

    def start_sums(self, sums: Buffer, pitch: int, channels: int) -> None:
        """Copy the first pixel of the sums, which holds the bias, to all the others."""
        width = target().lanes(sums.dtype)
        for pixel in range(1, self.output_pixels()):
            for channel in range(0, channels, width):
                store(sums, pixel * pitch + channel, load(sums, channel, width))

    def scatter(self, out: Images, channel: int, channels: int, sums: Buffer, pitch: int) -> None:
        box, row_stride = self.box, self.columns * self.axes[1].spread * pitch
        for image in range(box.images):
            part = Patch(sums + image * self.rows * self.axes[0].spread * row_stride, row_stride, pitch)
            plane = out.at(box.image + image, channel, box.row, box.column)
            copy_out(plane, part, box.rows, box.columns, channels)


def window_of(box: Box, axes: tuple[Axis, Axis]) -> Window:
    rows, columns = ceil_div(box.rows, axes[0].spread), ceil_div(box.columns, axes[1].spread)
    return Window(box, axes, rows, columns, axes[0].inputs(box.rows), axes[1].inputs(box.columns))


def add_tile(tile: Tile, sums: Buffer, places: Buffer, first: int, total: int) -> None:
    """Add row `i` of the tile to the sums at `places[first + i]`, for the rows before `total`."""
    width = target().lanes(sums.dtype)
    for i, row in enumerate(tile):
        if first + i < total:
            out = sums + places[first + i]
            for v, vector in enumerate(row):
                store(out, v * width, load(out, v * width, width) + vector)
