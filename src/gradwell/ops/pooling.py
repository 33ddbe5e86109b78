"""Max and average pooling, over windows of a fixed size or adaptive ones."""

from __future__ import annotations

import math
import operator
from typing import Any

from gradwell.core import dtypes
from gradwell.core.autograd.engine import gradients_of
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import DType
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import Ints, MemoryFormat, channels_last, format_order
from gradwell.core.tensor import Tensor
from gradwell.kernels import pooling as kernels
from gradwell.kernels.pooling import Axis, Batch, Divisor
from gradwell.ops.pooling_windows import (
    LARGEST,
    ONE_ROW,
    Axes,
    OutputSizes,
    Sizes,
    adaptive_axes,
    fixed_axes,
    spatial_sizes,
)
from gradwell.runtime.launch import Launch

__all__ = ["adaptive_avg_pool1d", "avg_pool1d", "max_pool1d", "max_pool2d"]


_SMALL_PLANE = 256  # pixels; the mean of a larger plane is a plain reduction, which needs no transposing


def _resized(x: Layout, before: Ints, after: Ints, memory_format: MemoryFormat) -> Layout:
    if x.shape[-2:] != before or not x.has_format(memory_format):
        raise RuntimeError(f"pooling: expected planes of {before} in {memory_format}, but got {x}.")
    return x.resized((*x.shape[:-2], *after), order=format_order(x.ndim, memory_format))


def _pooled(x: Layout, axes: Axes, memory_format: MemoryFormat) -> Layout:
    return _resized(x, (axes[0].size, axes[1].size), (axes[0].outputs, axes[1].outputs), memory_format)


def _unpooled(grad: Layout, axes: Axes, memory_format: MemoryFormat) -> Layout:
    return _resized(grad, (axes[0].outputs, axes[1].outputs), (axes[0].size, axes[1].size), memory_format)


def _geometry(x: Layout, axes: Axes, memory_format: MemoryFormat) -> tuple[Batch, Axes]:
    if axes[0] in (ONE_ROW, Axis(1, 1)):  # tasks are bands of rows, so one row is better as a column
        axes = axes[1], axes[0]
    if memory_format is channels_last:
        return Batch(x.shape[0], x.shape[1], True), axes
    return Batch(1, math.prod(x.shape[:-2]), False), axes


def _taps(x: Tensor, axis: Axis) -> tuple[Tensor, Tensor]:
    """The positions in each window, filled out by repeating its last, and which of them aren't repeats."""
    windows = [range(*axis.window(output), axis.dilation) for output in range(axis.outputs)]
    most = max([1, *map(len, windows)])
    positions = [[taps[min(k, len(taps) - 1)] if taps else 0 for k in range(most)] for taps in windows]
    real = [[k < len(taps) for k in range(most)] for taps in windows]
    return (
        x.new_tensor(positions, dtype=dtypes.int64).reshape(axis.outputs, most),
        x.new_tensor(real, dtype=dtypes.boolean).reshape(axis.outputs, most),
    )


def _unfolded(x: Tensor, axes: Axes, fill: float) -> tuple[Tensor, Tensor]:
    """The values in each window along a new last dimension, and their positions in the plane."""
    (rows, real_rows), (columns, real_columns) = _taps(x, axes[0]), _taps(x, axes[1])
    positions = (rows[:, None, :, None] * axes[1].size + columns[:, None, :]).flatten(-2)
    real = (real_rows[:, None, :, None] & real_columns[:, None, :]).flatten(-2)
    return x.flatten(-2)[..., positions].where(real, fill), positions


# Maxima


def _max_layout(
    x: Layout, *, axes: Axes, memory_format: MemoryFormat, index_dtype: DType
) -> tuple[Layout, Layout]:
    out = _pooled(x, axes, memory_format)
    return out, out.like(index_dtype)


def _max_launch(
    first: Layout, *others: Layout, axes: Axes, memory_format: MemoryFormat, kernel: Any
) -> Launch:
    is_narrow = first.dtype.itemsize == 4 and axes[0].size * axes[1].size <= LARGEST
    buffers = [each.buffer for each in (first, *others)]
    position_type = (dtypes.int32 if is_narrow else dtypes.int64).element
    return kernel.prepare(*buffers, *_geometry(first, axes, memory_format), position_type)


def _max_definition(
    x: Tensor, *, axes: Axes, memory_format: MemoryFormat, index_dtype: DType
) -> tuple[Tensor, Tensor]:
    lowest = -math.inf if x.is_floating_point() else x.dtype.element.lowest
    values, positions = _unfolded(x, axes, lowest)
    first_largest = positions.where(values == values.amax(-1, keepdim=True), x.numel()).amin(-1)
    last_nan = positions.where(values != values, -1).amax(-1)
    winners = last_nan.where(last_nan >= 0, first_largest)
    return x.flatten(-2).gather(-1, winners.flatten(-2)).reshape(winners.shape), winners.to(index_dtype)


def _max_backward_layout(grad: Layout, winners: Layout, *, axes: Axes, memory_format: MemoryFormat) -> Layout:
    if winners.shape != grad.shape or not winners.has_format(memory_format):
        raise RuntimeError(f"max_pool_backward: the gradient is {grad}, but the indices are {winners}.")
    return _unpooled(grad, axes, memory_format)


def _max_backward_definition(
    grad: Tensor, winners: Tensor, *, axes: Axes, memory_format: MemoryFormat
) -> Tensor:
    planes = grad.new_zeros((*grad.shape[:-2], axes[0].size * axes[1].size))
    planes = planes.scatter_add(-1, winners.flatten(-2).long(), grad.flatten(-2))
    return planes.reshape((*grad.shape[:-2], axes[0].size, axes[1].size))


def _max_gradient(grad: Tensor, winners: Tensor, axes: Axes, memory_format: MemoryFormat) -> Tensor:
    return apply(MAX_POOL_BACKWARD, (grad.contiguous(memory_format), winners), (axes, memory_format))


MAX_POOL = Primitive(
    "max_pool",
    _max_layout,
    lambda *layouts, index_dtype, **named: _max_launch(*layouts, **named, kernel=kernels.max_pool),
    [_max_gradient],
    results=("result", "winners"),
    definition=_max_definition,
)
MAX_POOL_BACKWARD = Primitive(
    "max_pool_backward",
    _max_backward_layout,
    lambda *layouts, **named: _max_launch(*layouts, **named, kernel=kernels.max_pool_backward),
    definition=_max_backward_definition,
)


def pool_maxima(name: str, x: Tensor, axes: Axes, return_indices: bool) -> Any:
    layout = x._layout
    if layout.dtype is dtypes.boolean:
        raise NotImplementedError(f"{name} is not implemented for bool: it needs numbers.")
    plane, memory_format = axes[0].size * axes[1].size, layout.suggested_format
    index_dtype = dtypes.int16 if type(plane) is int and plane < 2**15 else dtypes.int32  # it may be named
    if return_indices or plane > LARGEST:
        index_dtype = dtypes.int64
    operand = (x if layout.dtype.is_floating_point else x.long()).contiguous(memory_format)
    result, winners = apply(MAX_POOL, (operand,), (axes, memory_format, index_dtype))
    result = result if layout.dtype.is_floating_point else result.to(layout.dtype)
    return (result, winners) if return_indices else result


# Averages


def _average_layout(x: Layout, *, axes: Axes, memory_format: MemoryFormat, divisor: Divisor) -> Layout:
    return _pooled(x, axes, memory_format)


def _average_backward_layout(
    grad: Layout, *, axes: Axes, memory_format: MemoryFormat, divisor: Divisor
) -> Layout:
    return _unpooled(grad, axes, memory_format)


def _average_launch(
    source: Layout, out: Layout, *, axes: Axes, memory_format: MemoryFormat, divisor: Divisor, kernel: Any
) -> Launch:
    return kernel.prepare(source.buffer, out.buffer, *_geometry(source, axes, memory_format), divisor)


def _average_definition(x: Tensor, *, axes: Axes, memory_format: MemoryFormat, divisor: Divisor) -> Tensor:
    heights, widths = (
        x.new_tensor([divisor.factor(axis, output, is_first) for output in range(axis.outputs)])
        for axis, is_first in zip(axes, (True, False))
    )
    totals = _unfolded(x, axes, 0)[0].sum(-1)
    return totals.div(heights[:, None] * widths, rounding_mode=None if x.is_floating_point() else "trunc")


def _average_backward_definition(grad: Tensor, *, axes: Axes, **named: Any) -> Any:
    anywhere = grad.new_zeros((*grad.shape[:-2], axes[0].size, axes[1].size))  # an average is linear
    return gradients_of(lambda x: _average_definition(x, axes=axes, **named), [anywhere], [grad])[0]


def _average_gradient(grad: Tensor, axes: Axes, memory_format: MemoryFormat, divisor: Divisor) -> Tensor:
    return apply(AVERAGE_POOL_BACKWARD, (grad.contiguous(memory_format),), (axes, memory_format, divisor))


AVERAGE_POOL = Primitive(
    "average_pool",
    _average_layout,
    lambda *layouts, **named: _average_launch(*layouts, **named, kernel=kernels.average_pool),
    [_average_gradient],
    definition=_average_definition,
)
AVERAGE_POOL_BACKWARD = Primitive(
    "average_pool_backward",
    _average_backward_layout,
    lambda *layouts, **named: _average_launch(*layouts, **named, kernel=kernels.average_pool_backward),
    definition=_average_backward_definition,
)


def pool_averages(name: str, x: Tensor, axes: Axes, divisor: Divisor) -> Tensor:
    dtype, memory_format = x._layout.dtype, x._layout.suggested_format
    if not dtype.is_floating_point and (dtype is not dtypes.int64 or not axes[0].kernel):
        raise NotImplementedError(f"{name} is not implemented for {dtype.name}: it needs floats.")
    return apply(AVERAGE_POOL, (x.contiguous(memory_format),), (axes, memory_format, divisor))


# The public functions


def _without_rows(pooled: Any) -> Any:
    return tuple(each.squeeze(-2) for each in pooled) if isinstance(pooled, tuple) else pooled.squeeze(-2)


def max_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The largest value in each window of `(N, C, H, W)` or `(C, H, W)`. `stride` defaults to the window.

    With `return_indices`, also its position `h * W + w`. NaN is the largest, and the first of equals wins.

    >>> gw.max_pool2d(gw.ones(8, 3, 24, 24), 2).shape
    gradwell.Size([8, 3, 12, 12])
    """
    sizes = spatial_sizes("max_pool2d", input, 2)
    axes = fixed_axes("max_pool2d", sizes, kernel_size, stride, padding, dilation, ceil_mode)
    return pool_maxima("max_pool2d", input, axes, return_indices)


def max_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Like `max_pool2d`, along the last dimension of `(N, C, L)` or `(C, L)`."""
    sizes = spatial_sizes("max_pool1d", input, 1)
    axes = fixed_axes("max_pool1d", sizes, kernel_size, stride, padding, dilation, ceil_mode)
    return _without_rows(pool_maxima("max_pool1d", input.unsqueeze(-2), axes, return_indices))


def avg_pool2d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of `(N, C, H, W)` or `(C, H, W)`, or its sum over `divisor_override`."""
    if isinstance(input, Tensor) and input.ndim < 3:  # here alone PyTorch's error is an IndexError
        raise IndexError(f"avg_pool2d: expected a 3D or 4D input, but got {tuple(input.shape)}.")
    sizes = spatial_sizes("avg_pool2d", input, 2)
    axes = fixed_axes("avg_pool2d", sizes, kernel_size, stride, padding, 1, ceil_mode)
    if divisor_override == 0:
        raise RuntimeError("avg_pool2d: divisor_override must not be zero.")
    divisor = Divisor(operator.index(divisor_override or 0), int(count_include_pad))
    return pool_averages("avg_pool2d", input, axes, divisor)


def avg_pool1d(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Like `avg_pool2d`, along the last dimension of `(N, C, L)` or `(C, L)`."""
    sizes = spatial_sizes("avg_pool1d", input, 1)
    axes = fixed_axes("avg_pool1d", sizes, kernel_size, stride, padding, 1, ceil_mode)
    divisor = Divisor(0, int(count_include_pad))
    return pool_averages("avg_pool1d", input.unsqueeze(-2), axes, divisor).squeeze(-2)


def adaptive_max_pool2d(input: Tensor, output_size: OutputSizes, return_indices: bool = False) -> Any:
    """Max pooling with windows chosen to give `output_size`, in which None keeps a size."""
    name = "adaptive_max_pool2d"
    axes = adaptive_axes(name, input, 2, output_size, averages=False)
    return pool_maxima(name, input, axes, return_indices)


def adaptive_max_pool1d(input: Tensor, output_size: OutputSizes, return_indices: bool = False) -> Any:
    """Like `adaptive_max_pool2d`, along the last dimension of `(N, C, L)` or `(C, L)`."""
    name = "adaptive_max_pool1d"
    axes = adaptive_axes(name, input, 1, output_size, averages=False)
    return _without_rows(pool_maxima(name, input.unsqueeze(-2), axes, return_indices))


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSizes) -> Tensor:
    """Average pooling with windows chosen to give `output_size`, in which None keeps a size."""
    name = "adaptive_avg_pool2d"
    plane = math.prod(input.shape[-2:])
    suits_kernel = input.ndim <= 4 and type(plane) is int and 0 < plane <= _SMALL_PLANE  # it may be named
    is_global = output_size == 1 or (output_size in ((1, 1), [1, 1]) and input.ndim > 2)
    if is_global and not suits_kernel:
        return input.mean((-2, -1), keepdim=True)
    axes = adaptive_axes(name, input, 2, output_size, averages=True)
    return pool_averages(name, input, axes, Divisor(0, 0))


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSizes) -> Tensor:
    """Like `adaptive_avg_pool2d`, along the last dimension of `(N, C, L)` or `(C, L)`."""
    name = "adaptive_avg_pool1d"
    axes = adaptive_axes(name, input, 1, output_size, averages=True)
    return pool_averages(name, input.unsqueeze(-2), axes, Divisor(0, 0)).squeeze(-2)
