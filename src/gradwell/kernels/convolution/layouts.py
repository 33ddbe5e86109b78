"""Copies between tensors, with channels first or last, and scratch memory with channels last.

The layout is a run-time matter, so one compiled kernel serves them all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gradwell.compiler.language import Buffer, lanes, load, out_of_line, scratch, store, target, unroll
from gradwell.compiler.types import int64
from gradwell.kernels.vectors import CACHE_LINE_BYTES, round_up, transpose


class Plane(NamedTuple):
    """Rows and columns of pixels in a tensor. Either its channels or its columns are consecutive."""

    data: Buffer
    row_stride: int
    column_stride: int
    channel_stride: int


class Patch(NamedTuple):
    """Rows and columns of pixels in scratch memory. Its channels are consecutive."""

    data: Buffer
    row_stride: int
    column_stride: int

    def at(self, row: int, column: int) -> Patch:
        start = self.data + (row * self.row_stride + column * self.column_stride)
        return Patch(start, self.row_stride, self.column_stride)


class Images(NamedTuple):
    data: Buffer
    channels: int
    height: int
    width: int
    strides: tuple[int, ...]  # of images, channels, rows and columns

    def at(self, image: int, channel: int, row: int, column: int) -> Plane:
        offset = sum([index * stride for index, stride in zip((image, channel, row, column), self.strides)])
        return Plane(self.data + offset, self.strides[2], self.strides[3], self.strides[1])


class Filters(NamedTuple):
    """In each group, `outputs` filters of `inputs` channels. The taps of a filter are counted row by row."""

    data: Buffer
    groups: int
    outputs: int
    inputs: int
    taps: int
    strides: tuple[int, ...]  # of those four
    flipped: int  # 1 if the taps are taken last to first
    packed_inputs: int = 0  # in each block, if `data` is what `direct.pack` wrote

    def packed_panel(self, group: int, first_output: int, first_input: int) -> Buffer:
        """A panel of outputs, by tap and then input. They lie in the order of blocks, and then of outputs."""
        room = round_up(self.outputs, target().tile_columns(self.data.dtype))
        inputs = min(self.packed_inputs, self.inputs - first_input)
        return self.data + ((group * self.inputs + first_input) * room + first_output * inputs) * self.taps

    def pair(
        self, first: tuple[int, int, int], inputs: int, panel: Buffer, input_step: int, tap_step: int
    ) -> tuple[Plane, Patch, int, int]:
        """The filters from a first group, output and input on, and a panel, as two sides of a copy.

        Outputs play the part of channels. The last two results are the rows and columns to copy.
        """
        _, output_stride, input_stride, tap_stride = self.strides
        start = self.data + sum([index * stride for index, stride in zip(first, self.strides)])
        panel += self.flipped * (self.taps - 1) * tap_step
        tap_step *= 1 - 2 * self.flipped
        taps, channels = (self.taps, tap_stride, tap_step), (inputs, input_stride, input_step)
        rows, columns = (taps, channels) if input_stride == 1 else (channels, taps)
        plane = Plane(start, rows[1], columns[1], output_stride)
        return plane, Patch(panel, rows[2], columns[2]), rows[0], columns[0]


def skewed(count: int, itemsize: int) -> int:
    """An odd number of cache lines that holds `count` elements: as a stride, it uses every cache set."""
    line = CACHE_LINE_BYTES // itemsize
    return round_up(count, line) | line


def fill_with_zeros(buffer: Buffer, start: int, stop: int) -> None:
    for i in lanes(start, stop):
        buffer[i] = 0


@out_of_line
def copy_in(plane: Plane, patch: Patch, rows: int, columns: int, channels: int, room: int) -> None:
    """Write `room` channels of each pixel, in whole vectors. Those past `channels` are zeros or repeats.

    Pixels may lie closer together than that: what spills from one is overwritten by those that follow.
    """
    dtype = patch.data.dtype
    width = target().lanes(dtype)

    def copy_pixel(source: Buffer, pixel: Buffer) -> None:
        whole = channels - channels % width
        for channel in range(0, whole, width):
            store(pixel, channel, load(source, channel, width))
        for channel in range(whole, room, width):
            store(pixel, channel, load(source, channel, width, channels - channel))

    def copy_square(sources: Sequence[Buffer], pixels: Buffer, places: Buffer, left: int) -> None:
        if left >= width:
            square = [load(source, 0, width) for source in sources]
        else:
            square = [load(source, 0, width, left) for source in sources]
        turned = transpose(square)
        if left >= width:
            for i in unroll(width):
                store(pixels, places[i], turned[i])
        else:
            spilled = scratch(dtype, width * width)
            for i in unroll(width):
                store(spilled, i * width, turned[i])
            for pixel in range(left):
                store(pixels, places[pixel], load(spilled, pixel * width, width))

    if plane.channel_stride == 1:
        _for_pixels(plane, patch, rows, columns, copy_pixel)
    else:
        _for_squares(plane, patch, rows, columns, channels, room, copy_square)


@out_of_line
def copy_out(plane: Plane, patch: Patch, rows: int, columns: int, channels: int) -> None:
    """The reverse of `copy_in`. The patch is read in whole vectors."""
    width = target().lanes(patch.data.dtype)

    def copy_pixel(out: Buffer, pixel: Buffer) -> None:
        whole = channels - channels % width
        for channel in range(0, whole, width):
            store(out, channel, load(pixel, channel, width))
        if whole < channels:
            store(out, whole, load(pixel, whole, width), channels - whole)

    def copy_square(outs: Sequence[Buffer], pixels: Buffer, places: Buffer, left: int) -> None:
        turned = transpose([load(pixels, places[i], width) for i in range(width)])
        # Channels past the end share the last one's address, so the true one is stored last.
        if left >= width:
            for j in unroll(width - 1, -1, -1):
                store(outs[j], 0, turned[j])
        else:
            for j in unroll(width - 1, -1, -1):
                store(outs[j], 0, turned[j], left)

    if plane.channel_stride == 1:
        _for_pixels(plane, patch, rows, columns, copy_pixel)
    else:
        _for_squares(plane, patch, rows, columns, channels, channels, copy_square)


def _for_pixels(
    plane: Plane, patch: Patch, rows: int, columns: int, copy: Callable[[Buffer, Buffer], None]
) -> None:
    for row in range(rows):
        for column in range(columns):
            copy(
                plane.data + (row * plane.row_stride + column * plane.column_stride),
                patch.at(row, column).data,
            )


def _for_squares(
    plane: Plane,
    patch: Patch,
    rows: int,
    columns: int,
    channels: int,
    room: int,
    copy: Callable[[Sequence[Buffer], Buffer, Buffer, int], None],
) -> None:
    """Cover a plane whose columns are consecutive with squares of a vector's width in channels and pixels.

    `copy` gets the square's start in each channel of the plane, the patch, the places of the pixels in it,
    and how many pixels are left. Channels go last to first, so that what spills is overwritten.
    """
    width = target().lanes(patch.data.dtype)
    # Rows that follow one another in the tensor are one run, so that narrow images still fill the vectors.
    joined = max(rows, 1) if plane.row_stride == columns else 1
    length = joined * columns
    places = scratch(int64, length + width)
    for row in range(joined):
        for column in range(columns):
            places[row * columns + column] = row * patch.row_stride + column * patch.column_stride
    for i in unroll(width):
        places[length + i] = 0
    for channel in range(round_up(room, width) - width, -1, -width):
        starts = [min(channel + j, channels - 1) * plane.channel_stride for j in range(width)]
        for row in range(0, rows, joined):
            for first in range(0, length, width):
                run = plane.data + (row * plane.row_stride + first)
                copy(
                    [run + start for start in starts],
                    patch.at(row, 0).data + channel,
                    places + first,
                    length - first,
                )


@out_of_line
def gather(
    images: Images, first: tuple[int, int, int, int], sizes: tuple[int, int, int], patch: Patch, room: int
) -> None:
    """Copy channels, rows and columns from `first` on, with zeros for the pixels outside the image.

    The patch's rows must be `columns` long, and a vector's worth of memory must follow it.
    `room` is as for `copy_in`.
    """
    image, channel, row, column = first
    channels, rows, columns = sizes
    top, bottom = [min(max(edge - row, 0), rows) for edge in (0, images.height)]
    left, right = [min(max(edge - column, 0), columns) for edge in (0, images.width)]
    plane = images.at(image, channel, row + top, column + left)
    copy_in(plane, patch.at(top, left), bottom - top, right - left, channels, room)
    # The padding is a run before each row of the image, and one after the last.
    start = 0
    for y in range(top, bottom + 1):
        stop = y * columns + left if y < bottom else rows * columns
        fill_with_zeros(patch.data, start * patch.column_stride, stop * patch.column_stride)
        start = y * columns + right


class Bias(NamedTuple):
    data: Buffer
    length: int  # zero for no bias

    def copy_to(self, buffer: Buffer, first: int, count: int, room: int) -> None:
        """Write `count` values from `first` on, and then zeros up to `room`."""
        for i in range(room):
            buffer[i] = self.data[first + i] if i < min(count, self.length) else 0
