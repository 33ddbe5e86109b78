"""Sorting, and the largest or smallest few. Equal elements keep their order, and NaN counts as largest."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import as_index, coalesce, padded, wrap_dim
from gradwell.core.tensor import Tensor
from gradwell.kernels.elementwise import Strided
from gradwell.kernels.sorting import PIECE, SIEVE, by_digits, by_ranks, by_selection, by_sifting, sort_rows
from gradwell.ops.attach import deliver, deliver_each, method, numpy_keywords
from gradwell.ops.checks import require_tensors
from gradwell.runtime.kernel import Const
from gradwell.runtime.launch import Launch

__all__ = ["argsort", "msort", "sort", "topk"]

_RANKED_BYTES = 512  # of keys in a row, up to which comparing every pair is the least work
_MOST_SELECTED = 64  # which bounds the cost of an insertion
_FEW_ROWS = 8
_LONGEST_TASK = 1 << 22  # elements; a task can't be interrupted
_DIMENSIONS = (2, 4, 8)


class Sorted(NamedTuple):
    """Elements in order, and the index that each had."""

    values: Tensor
    indices: Tensor


def _sorted_layouts(x: Layout, *, dim: int, count: int | None, descending: bool) -> tuple[Layout, Layout]:
    require_tensors("sort", x)
    if count is None:
        values = x.like() if x.is_dense else x.resized(x.shape)
    elif 0 <= count <= (length := x.shape[dim] if x.ndim else 1):
        values = x.resized([count if each == dim else size for each, size in enumerate(x.shape)])
    else:
        raise RuntimeError(f"topk: k is {count}, which is out of range for a dimension of size {length}.")
    return values, values.like(dtypes.int64)


def _sort_launch(
    x: Layout, values: Layout, indices: Layout, *, dim: int, count: int | None, descending: bool
) -> Launch:
    length, count = (x.shape[dim], values.shape[dim]) if x.ndim else (1, 1)
    layouts = (x, values, indices)
    rows, strides = coalesce(
        [1 if each == dim else n for each, n in enumerate(x.shape)], [each.strides for each in layouts]
    )
    steps = [each.strides[dim] if length > 1 else 1 for each in layouts]
    operands = [
        Strided(layout.buffer, (*padded(outer, 0, _DIMENSIONS), Const(1) if step == 1 else step))
        for layout, outer, step in zip(layouts, strides, steps)
    ]
    if count <= min(_MOST_SELECTED, length // 16):
        how, cycles = by_selection, length + 40 * count * count.bit_length() + 200
    elif length * max(x.dtype.itemsize, 4) <= _RANKED_BYTES:
        how, cycles = by_ranks, length * (length // 4 + 8)
    elif 2 * SIEVE * count <= length:
        how, cycles = by_sifting, length + 400 * count
    else:
        how, cycles = by_digits, length * 10 * max(x.dtype.itemsize, 4)
    one_at_a_time = length > (2 * PIECE if x.numel < _FEW_ROWS * length else _LONGEST_TASK)
    return sort_rows.prepare(
        how, *operands, padded(rows, 1, _DIMENSIONS), length, count, int(descending), cycles, one_at_a_time
    )


def _unsort(grad: Tensor, indices: Tensor, layouts: Sequence[Layout], dim: int) -> Tensor:
    return grad.new_zeros(layouts[0].shape).scatter_(dim, indices, grad)


SORT = Primitive(
    "sort", _sorted_layouts, _sort_launch, [_unsort], results=("values", "indices"), differentiable=1
)


def _sort(
    input: Tensor, dim: int, count: int | None, descending: bool, out: Sequence[Tensor] | None
) -> Sorted:
    results = apply(SORT, (input,), (wrap_dim(dim, input.ndim), count, bool(descending)))
    return Sorted(*deliver_each(results, out))


@method
@numpy_keywords
def sort(
    input: Tensor,
    dim: int = -1,
    descending: bool = False,
    *,
    stable: bool | None = False,
    out: Sequence[Tensor] | None = None,
) -> Sorted:
    """The elements in order along a dimension, and their indices. The sort is stable, whatever `stable` is.

    >>> values, indices = gw.tensor([3, 1, 2]).sort()
    >>> values, indices
    (tensor([1, 2, 3]), tensor([1, 2, 0]))
    """
    return _sort(input, dim, None, descending, out)


@method
@numpy_keywords
def argsort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False) -> Tensor:
    """The indices that `sort` gives."""
    return _sort(input.detach(), dim, None, descending, None).indices


@method
@numpy_keywords
def topk(
    input: Tensor,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    *,
    out: Sequence[Tensor] | None = None,
) -> Sorted:
    """The `k` largest or smallest elements along a dimension, and their indices.

    They are in order, whatever `sorted` is, and of equal elements the earliest are chosen.
    """
    return _sort(input, dim, as_index(k), largest, out)


@method
def msort(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements in order along the first dimension."""
    return deliver(sort(input, 0).values, out)
