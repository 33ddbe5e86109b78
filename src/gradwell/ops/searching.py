"""Looking values up in sorted sequences."""

from __future__ import annotations

import math

from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import DType
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor
from gradwell.kernels.searching import search_rows
from gradwell.ops.attach import deliver
from gradwell.ops.checks import require_one_dtype
from gradwell.ops.comparison import result_type
from gradwell.ops.elementwise import Operand
from gradwell.runtime.launch import Launch

__all__ = ["bucketize", "isin", "searchsorted"]

_FEW = 4  # candidates, up to which `isin` compares with each


def _places_layout(sequence: Layout, values: Layout, *, right: bool, dtype: DType) -> Layout:
    require_one_dtype("searchsorted", sequence, values)
    if sequence.ndim != 1 and (
        not sequence.ndim or not values.ndim or sequence.shape[:-1] != values.shape[:-1]
    ):
        raise RuntimeError(
            f"searchsorted: a sequence of shape {sequence.shape} must be a vector, or match the values of "
            f"shape {values.shape} in all but the last dimension."
        )
    assert sequence.is_contiguous and values.is_contiguous
    return values.resized(values.shape, dtype)


def _search_launch(sequence: Layout, values: Layout, out: Layout, *, right: bool, dtype: DType) -> Launch:
    rows, length = math.prod(sequence.shape[:-1]), sequence.shape[-1]
    return search_rows.prepare(
        sequence.buffer, values.buffer, out.buffer, rows, length, values.numel // rows, right
    )


SEARCH = Primitive("searchsorted", _places_layout, _search_launch, [None, None])


def _in_one_dtype(first: Operand, second: Operand) -> tuple[Tensor, Tensor]:
    like = first if isinstance(first, Tensor) else second
    if not isinstance(like, Tensor):
        raise TypeError("Expected one tensor at least, but got two numbers.")
    dtype = result_type(first, second)
    a, b = (
        each.detach().to(dtype) if isinstance(each, Tensor) else like.new_full((), each, dtype=dtype)
        for each in (first, second)
    )
    return a, b


def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Where each value would go in the last dimension of a sorted sequence: before its equals, or `right`.

    `sorter` holds the indices that sort a sequence which isn't in order.

    >>> gw.searchsorted(gw.tensor([1, 3, 5]), gw.tensor([3, 6])).tolist()
    [1, 3]
    """
    if side not in (None, "left", "right") or (right and side == "left"):
        raise RuntimeError(f"searchsorted: side={side!r} must be 'left' or 'right', and agree with {right=}.")
    if sorter is not None:
        if sorter.shape != sorted_sequence.shape or sorter.dtype is not dtypes.int64:
            raise RuntimeError(
                f"searchsorted: the sorter must be int64 of shape {tuple(sorted_sequence.shape)}, and it is "
                f"{sorter.dtype.name} of shape {tuple(sorter.shape)}."
            )
        sorted_sequence = sorted_sequence.gather(-1, sorter)
    operands = [each.contiguous() for each in _in_one_dtype(sorted_sequence, input)]
    dtype = dtypes.int32 if out_int32 else dtypes.int64
    if out is not None and out.dtype is not dtype:
        raise RuntimeError(
            f"searchsorted: with {out_int32=}, `out` must be {dtype.name}, not {out.dtype.name}."
        )
    return deliver(apply(SEARCH, operands, (bool(right) or side == "right", dtype)), out)


def bucketize(
    input: Operand,
    boundaries: Tensor,
    *,
    out_int32: bool = False,
    right: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """The bucket of each value, between rising boundaries. A boundary starts a bucket if `right`."""
    if boundaries.ndim != 1:
        raise RuntimeError(
            f"bucketize: the boundaries must be a vector, not of shape {tuple(boundaries.shape)}."
        )
    return searchsorted(boundaries, input, out_int32=out_int32, right=right, out=out)


def isin(
    elements: Operand,
    test_elements: Operand,
    *,
    assume_unique: bool = False,
    invert: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """Where an element is among `test_elements`, or with `invert` isn't. `assume_unique` changes nothing."""
    values, candidates = _in_one_dtype(elements, test_elements)
    candidates = candidates.flatten()
    if candidates.numel() <= _FEW:
        found = values.new_zeros(values.shape, dtype=dtypes.boolean)
        for candidate in candidates.unbind():
            found = found | (values == candidate)
    else:
        ordered = candidates.sort().values
        places = searchsorted(ordered.nan_to_num(math.inf, math.inf, -math.inf), values)
        found = ordered.take(places.clamp(max=ordered.numel() - 1)) == values
    return deliver(~found if invert else found, out)
