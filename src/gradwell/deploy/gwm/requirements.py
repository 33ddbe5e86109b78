"""What each kernel takes on trust from the public function that calls it, and so can't take from a file.

A check gets real layouts and parameters of the right types. It runs before the shape rule, and repeats
nothing that the rule looks at.
"""

from __future__ import annotations

import math
from typing import Any

from gradwell.core import dtypes
from gradwell.core.dtypes import DType
from gradwell.core.layout import Layout
from gradwell.core.shapes import Ints, MemoryFormat, broadcast, channels_last
from gradwell.deploy.gwm.fields import require
from gradwell.kernels.resampling import LANCZOS, LINEAR, NEAREST
from gradwell.ops.checks import require_floats
from gradwell.ops.convolution import CONV2D, Sliding
from gradwell.ops.grid_sampling import _LONGEST_SIDE
from gradwell.ops.picking import Picks
from gradwell.ops.pooling_windows import LARGEST, Axes

_INDEX_DTYPES = (dtypes.int32, dtypes.int64)


def contiguous(*operands: Any, **_: Any) -> None:
    tensors = [each for each in operands if isinstance(each, Layout)]
    require(all(each.is_contiguous for each in tensors), "its tensors must be contiguous")


def _rank(count: int, *tensors: Layout) -> None:
    require(all(each.ndim == count for each in tensors), f"expected tensors of {count} dimensions")


def _dimensions(x: Layout, *dims: int) -> None:
    fit = len(set(dims)) == len(dims) and all(0 <= dim < max(x.ndim, 1) for dim in dims)
    require(fit, f"{dims} aren't dimensions of {x.shape}")


def _floats_or_int64(x: Layout) -> None:
    require(x.dtype.is_floating_point or x.dtype is dtypes.int64, f"it doesn't take {x.dtype.name}")


def complex_operands(first: Layout, *others: Layout) -> None:
    is_alike = all(each.dtype is first.dtype for each in others)
    require(first.dtype.is_complex and is_alike, "its operands must have one complex dtype")


def complex_choice(condition: Layout, *choices: Layout) -> None:
    require(condition.dtype is dtypes.boolean, "its condition must be bool")
    complex_operands(*choices)


def vector(*_: type, layout: Layout) -> None:
    _rank(1, layout)


def matrix(*, layout: Layout) -> None:
    _rank(2, layout)
    contiguous(layout)


def flip(x: Layout, *, dims: Ints) -> None:
    _dimensions(x, *dims)


def logsumexp(x: Layout, top: Layout | type, **_: Any) -> None:
    shape = top.shape if isinstance(top, Layout) else ()
    require(broadcast("logsumexp", (x.shape, shape)) == x.shape, f"{shape} doesn't fit {x.shape}")


def scan(x: Layout, y: Layout | None, *, dim: int, direction: int) -> None:
    contiguous(x)
    _dimensions(x, dim)
    require(y is None and direction in (1, -1), "it takes one tensor, and a direction of 1 or -1")


def sort(x: Layout, *, dim: int, **_: Any) -> None:
    _dimensions(x, dim)


def search(sequence: Layout, values: Layout, *, right: bool, dtype: DType) -> None:
    contiguous(sequence, values)
    require(dtype in _INDEX_DTYPES, f"positions can't be {dtype.name}")


def picking(x: Layout, index: Layout, *_: Any, picks: Picks, **__: Any) -> None:
    count = len(picks.dims)
    _dimensions(x, *picks.dims)
    require(x.ndim and count and len(picks.labels) in (0, count), "it must index a dimension or more")
    require(count == 1 or index.shape[-1:] == (count,), f"an index of {index.shape} isn't for {picks.dims}")
    is_placed = count == 1 if picks.place is None else 0 <= picks.place <= x.ndim - count
    require(is_placed, f"the index's dimensions can't stand at {picks.place}")


def bags(table: Layout, indices: Layout, offsets: Layout, factors: Layout | None, **_: Any) -> None:
    contiguous(table, indices, offsets, factors)
    _rank(2, table)
    _rank(1, indices, offsets)
    require(indices.dtype is offsets.dtype is dtypes.int64, "indices and offsets must be int64")
    require(factors is None or factors.shape == indices.shape, "it needs a factor for each index")


def matmul(a: Layout, b: Layout, bias: Layout | None, *, transpose_b: bool) -> None:
    require(min(a.ndim, b.ndim) >= 2, "its operands need 2 dimensions or more")
    _floats_or_int64(a)
    contiguous(bias)
    columns = b.shape[-2 if transpose_b else -1]
    require(bias is None or bias.shape == (columns,), f"its bias must have the shape ({columns},)")


def convolution(x: Layout, weight: Layout, bias: Layout | None, *, sliding: Sliding) -> None:
    _rank(4, x, weight)
    contiguous(bias)
    is_dense = all(each.is_contiguous or each.has_format(channels_last) for each in (x, weight))
    require(is_dense, "its tensors must be contiguous or channels-last")
    steps, paddings = (*sliding.stride, *sliding.dilation), (*sliding.padding, *sliding.far_padding)
    fits = min(sliding.groups, *steps) >= 1 and min(paddings) >= 0 and max(*steps, *paddings) <= LARGEST
    require(fits, f"{sliding} is out of range")


def transposed_convolution(
    x: Layout, weight: Layout, *, sliding: Sliding, shape: Ints, memory_format: MemoryFormat
) -> None:
    convolution(x, weight, None, sliding=sliding)
    require_floats("conv2d_input_gradient", x, weight)
    _rank(4, images := weight.resized(shape))
    convolved = CONV2D.infer(images, weight, None, sliding=sliding)
    require(convolved.shape == x.shape, f"convolving {shape} gives {convolved.shape}, and not {x.shape}")


def pooling(x: Layout, *, axes: Axes, index_dtype: DType = dtypes.int64, **_: Any) -> None:
    _floats_or_int64(x)
    require(index_dtype in (dtypes.int16, *_INDEX_DTYPES), f"positions can't be {index_dtype.name}")
    for axis in axes:
        fits = min(axis) >= 0 and max(axis) <= LARGEST and min(axis.size, axis.stride, axis.dilation) >= 1
        require(fits, f"{axis} is out of range")


def resampling(x: Layout, *, resizes: Any, method: tuple[int, bool, bool], is_adjoint: bool) -> None:
    _rank(4, x)
    mode, *options = method
    require((LINEAR if any(options) else NEAREST) <= mode <= LANCZOS, f"{method} is no method")
    for size, outputs, factor in resizes:
        fits = min(size, outputs) >= 1 and (factor is None or math.floor(size * factor) == outputs)
        require(fits, f"{size} can't be resized to {outputs} by the factor {factor}")


def sampling(x: Layout, grid: Layout, **_: Any) -> None:
    require_floats("bilinear_sample", x, grid)
    contiguous(x, grid)
    _rank(4, x, grid)
    require((grid.shape[0], grid.shape[3]) == (x.shape[0], 2), f"{grid.shape} is no grid for {x.shape}")
    require(all(0 < size <= _LONGEST_SIDE for size in x.shape[2:]), f"it can't sample images of {x.shape}")


def normalization(x: Layout, *others: Any, **_: Any) -> None:
    contiguous(x, *others)
    require(x.numel or x.shape[:1] == (0,) * (x.ndim > 1), "only its batch may be empty")


def batch_norm(x: Layout, weight: Any, bias: Any, mean: Layout | None, variance: Any, eps: type) -> None:
    contiguous(weight, bias, mean, variance)
    require(x.ndim >= 2 and x.numel, f"it doesn't take the shape {x.shape}")
    require((mean is None) == (variance is None), "it needs both statistics, or neither")
    require(x.is_contiguous or x.is_ordered((0, *range(2, x.ndim), 1)), "it doesn't take these strides")


def attention(query: Layout, key: Layout, value: Layout, *_: Any, **__: Any) -> None:
    require(min(query.ndim, key.ndim, value.ndim) >= 2, "its operands need 2 dimensions or more")


def ctc(log_probs: Layout, *integers: Layout, **_: Any) -> None:
    contiguous(log_probs, *integers)
    require(all(each.dtype is dtypes.int64 for each in integers), "targets and lengths must be int64")


def multilabel_margin(x: Layout, target: Layout) -> None:
    require_floats("multilabel_margin", x)
    contiguous(x, target)
    _rank(2, x)
    require(target.shape == x.shape and target.dtype is dtypes.int64, f"it needs int64 targets of {x.shape}")


def real_transform(x: Layout, **_: Any) -> None:
    require_floats("rfft", x)
