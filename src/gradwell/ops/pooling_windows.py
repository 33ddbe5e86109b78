"""From the arguments of a pooling to its windows along each axis. A sequence gets a first axis of one row."""

from __future__ import annotations

from collections.abc import Sequence

from gradwell.core.shapes import Ints, as_index, integers
from gradwell.core.tensor import Tensor
from gradwell.kernels import extremes
from gradwell.kernels.pooling import Axis

Axes = tuple[Axis, ...]
Sizes = int | Sequence[int]
OutputSizes = int | Sequence[int | None]

LARGEST = 2**31 - 1  # of a window's measures, so that their products fit a kernel's integers
ONE_ROW = Axis(1, 1, 1)


def spatial_sizes(name: str, input: Tensor, count: int, may_lack_channels: bool = False) -> Ints:
    if not isinstance(input, Tensor):
        raise TypeError(f"{name}: expected a tensor, but got {type(input).__name__}.")
    shape = input._layout.shape
    if len(shape) - count not in (1, 2):
        raise RuntimeError(f"{name}: expected a {count + 1}D or {count + 2}D input, but got {shape}.")
    if 0 in shape[-count - (not may_lack_channels) :]:
        raise RuntimeError(f"{name}: only the batch dimension may be empty, but the input is {shape}.")
    return shape[-count:]


def per_axis(name: str, argument: str, given: Sizes, count: int, least: int) -> Ints:
    values = integers((given,))
    if len(values) not in (1, count):
        raise RuntimeError(
            f"{name}: {argument} must be an int, or one for each of {count} axes, not {given}."
        )
    if not all(least <= each <= LARGEST for each in values):
        raise RuntimeError(f"{name}: {argument} must be from {least} to {LARGEST}, but got {given}.")
    return values * (count // len(values))


def fixed_axes(
    name: str,
    sizes: Ints,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool,
) -> Axes:
    if stride is None or (isinstance(stride, tuple | list) and not stride):
        stride = kernel_size
    axes = [ONE_ROW]
    for size, kernel, step, pad, gap in zip(
        sizes,
        per_axis(name, "kernel_size", kernel_size, len(sizes), 1),
        per_axis(name, "stride", stride, len(sizes), 1),
        per_axis(name, "padding", padding, len(sizes), 0),
        per_axis(name, "dilation", dilation, len(sizes), 1),
    ):
        if pad > kernel // 2:
            raise RuntimeError(f"{name}: padding {padding} is more than half of kernel_size {kernel_size}.")
        room = size + 2 * pad - (kernel - 1) * gap - 1
        if ceil_mode:  # the last window may overhang, but not start in the far padding
            room += extremes.least(step - 1, (kernel - 1) * gap - pad)
        outputs = room // step + 1
        if outputs < 1:
            raise RuntimeError(
                f"{name}: the output size is too small: a window of {kernel_size} with dilation {dilation} "
                f"doesn't fit in {sizes} with padding {padding}."
            )
        if gap > size and any((first * step - pad) % gap >= size for first in range(min(outputs, gap))):
            raise NotImplementedError(
                f"{name}: with dilation {dilation}, a window would hold nothing but padding."
            )
        axes.append(Axis(size, outputs, kernel, step, pad, gap))
    return tuple(axes[-max(len(sizes), 2) :])


def adaptive_axes(name: str, input: Tensor, count: int, output_size: OutputSizes, averages: bool) -> Axes:
    if count > 1 and isinstance(output_size, Sequence) and input.ndim <= len(output_size):
        raise ValueError(
            f"{name}: an input of {tuple(input.shape)} has too few dimensions for {output_size}."
        )
    sizes = spatial_sizes(name, input, count, may_lack_channels=averages)
    given = output_size if isinstance(output_size, Sequence) else [output_size] * len(sizes)
    if len(given) != len(sizes):
        raise RuntimeError(f"{name}: output_size must have {len(sizes)} sizes, but got {output_size}.")
    outputs = [size if wanted is None else as_index(wanted) for size, wanted in zip(sizes, given)]
    axes = [Axis(1, 1), *map(Axis, sizes, per_axis(name, "output_size", outputs, len(sizes), 0))]
    return tuple(axes[-max(len(sizes), 2) :])
