"""Joining tensors end to end, and cutting them into views."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from gradwell.core import dtypes
from gradwell.core.dispatch import apply, apply_view, apply_views
from gradwell.core.dtypes import promote_types
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import (
    Ints,
    as_index,
    contiguous_format,
    format_order,
    has_negative,
    integers,
    room_for,
    wrap_dim,
)
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import aliases, deliver, method, numpy_keywords
from gradwell.ops.checks import require_tensors
from gradwell.ops.copying import launch_copy
from gradwell.ops.views import SELECT, SLICE, slice_along
from gradwell.runtime.launch import Given, Launch, in_sequence

__all__ = [
    "cat", "chunk", "column_stack", "concat", "concatenate", "dsplit", "dstack", "hsplit", "hstack",
    "row_stack", "split", "split_with_sizes", "stack", "tensor_split", "unsafe_chunk", "unsafe_split",
    "vsplit", "vstack",
]  # fmt: skip

_SKIPPED = (0,)  # `cat` passes over an empty vector, whatever shape the others have
_MOST_PIECES = 1 << 28  # more views than this would not fit in memory


def _result_layout(parts: Sequence[Layout], shape: Ints, formatted: Sequence[Layout]) -> Layout:
    formats = {part.suggested_format for part in formatted}
    order = format_order(len(shape), formats.pop() if len(formats) == 1 else contiguous_format)
    return parts[0].resized(shape, functools.reduce(promote_types, {part.dtype for part in parts}), order)


def _cat_layout(*parts: Layout, dim: int) -> Layout:
    require_tensors("cat", *parts)
    first = next((part for part in parts if part.shape != _SKIPPED), None)
    for position, part in enumerate(parts):
        if not part.ndim:
            raise RuntimeError(f"cat: zero-dimensional tensor at position {position} cannot be joined")
    if first is None:
        return _result_layout(parts, _SKIPPED, parts)
    dim, total = wrap_dim(dim, first.ndim), 0
    before, after = first.shape[:dim], first.shape[dim + 1 :]
    for position, part in enumerate(parts):
        if part.shape == _SKIPPED:
            continue
        if part.ndim != first.ndim or (part.shape[:dim], part.shape[dim + 1 :]) != (before, after):
            raise RuntimeError(
                f"cat: Sizes of tensors must match except in dimension {dim}, but tensor {position} has "
                f"shape {part.shape} and an earlier one has {first.shape}."
            )
        total += part.shape[dim]
    return _result_layout(parts, (*before, total, *after), parts)


def _stack_layout(*parts: Layout, dim: int) -> Layout:
    require_tensors("stack", *parts)
    shape = parts[0].shape
    for position, part in enumerate(parts):
        if part.shape != shape:
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but got {list(shape)} at entry 0 and "
                f"{list(part.shape)} at entry {position}"
            )
    dim = wrap_dim(dim, len(shape) + 1)
    stacked = (*shape[:dim], len(parts), *shape[dim:])
    if dim == len(shape):
        return _result_layout(
            parts, stacked, [part.viewed((*shape, 1), (*part.strides, 1)) for part in parts]
        )
    joined = _cat_layout(*parts, dim=dim)
    step = joined.strides[dim] * room_for(shape[dim])
    return joined.viewed(stacked, (*joined.strides[:dim], step, *joined.strides[dim:]))


def _copies(parts: Sequence[Layout], out: Layout, strides: Ints, starts: Sequence[int]) -> Launch:
    """Copy each part into `out`, with these strides, from its start on."""
    launches = {part: launch_copy(part, out.viewed(part.shape, strides)) for part in set(parts) if part.numel}
    return in_sequence(
        launches[part].taking(Given(position), Given(len(parts), start * out.dtype.itemsize))
        for position, (part, start) in enumerate(zip(parts, starts))
        if part.numel
    )


def _starts(parts: Sequence[Layout], dim: int) -> list[int]:
    return [0, *itertools.accumulate(0 if part.shape == _SKIPPED else part.shape[dim] for part in parts)]


def _cat_launch(*layouts: Layout, dim: int) -> Launch:
    *parts, out = layouts
    return _copies(parts, out, out.strides, [start * out.strides[dim] for start in _starts(parts, dim)])


def _stack_launch(*layouts: Layout, dim: int) -> Launch:
    *parts, out = layouts
    strides = list(out.strides)
    step = strides.pop(dim)
    return _copies(parts, out, tuple(strides), [position * step for position in range(len(parts))])


def _uncat(grad: Tensor, layouts: Sequence[Layout], needs: Sequence[bool], dim: int) -> list[Tensor | None]:
    def piece(part: Layout, start: int) -> Tensor:
        if part.shape == _SKIPPED:
            return grad.new_zeros(_SKIPPED)
        return apply(SLICE, (grad, start), (dim % part.ndim, part.shape[dim], 1))

    starts = _starts(layouts, dim)
    return [piece(part, start) if need else None for need, part, start in zip(needs, layouts, starts)]


def _unstack(grad: Tensor, needs: Sequence[bool], dim: int) -> list[Tensor | None]:
    return [apply(SELECT, (grad, at), (dim % grad.ndim,)) if need else None for at, need in enumerate(needs)]


CAT = Primitive("cat", _cat_layout, _cat_launch, _uncat, moves_only=True)
STACK = Primitive("stack", _stack_layout, _stack_launch, _unstack, moves_only=True)


def _join(primitive: Primitive, tensors: Sequence[Tensor], dim: int, out: Tensor | None) -> Tensor:
    if not isinstance(tensors, tuple | list):
        raise TypeError(
            f"{primitive.name}: expected a list or tuple of tensors, not {type(tensors).__name__}."
        )
    if not tensors:
        raise (ValueError if primitive is CAT else RuntimeError)(
            f"{primitive.name}: expected a non-empty list of tensors."
        )
    result = apply(primitive, tensors, (operator.index(dim),))
    return deliver(result, out)


@numpy_keywords
def cat(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Tensors joined along a dimension, which is the only one in which their shapes may differ.

    >>> gw.cat([gw.tensor([1, 2]), gw.tensor([3])])
    tensor([1, 2, 3])
    """
    return _join(CAT, tensors, dim, out)


concat = concatenate = cat


@numpy_keywords
def stack(tensors: Sequence[Tensor], dim: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Tensors of one shape, joined along a new dimension."""
    return _join(STACK, tensors, dim, out)


def _with_dims(name: str, tensors: Sequence[Tensor], ndim: int) -> list[Tensor]:
    if not isinstance(tensors, tuple | list) or not all(isinstance(each, Tensor) for each in tensors):
        raise TypeError(f"{name}: expected a list or tuple of tensors.")
    if not tensors:
        raise RuntimeError(f"{name}: expected a non-empty list of tensors.")
    return [each[(None,) * (ndim - each.ndim)] for each in tensors]


def hstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Tensors side by side: joined along dimension 1, or end to end if they are vectors."""
    parts = _with_dims("hstack", tensors, 1)
    return cat(parts, int(parts[0].ndim > 1), out=out)


def vstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Tensors joined along dimension 0, with each vector as one row."""
    return cat(_with_dims("vstack", tensors, 2), out=out)


row_stack = vstack


def dstack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Tensors joined along dimension 2, with each vector as a row and each matrix as one layer."""
    parts = _with_dims("dstack", tensors, 2)
    return cat([each.unsqueeze(2) if each.ndim == 2 else each for each in parts], 2, out=out)


def column_stack(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """Tensors joined along dimension 1, with each vector as one column."""
    parts = _with_dims("column_stack", tensors, 1)
    return cat([each.unsqueeze(1) if each.ndim == 1 else each for each in parts], 1, out=out)


def _cut_dim(name: str, input: Tensor, dim: int) -> tuple[int, int]:
    """A dimension and its size."""
    shape = input._layout.shape
    if not shape:
        raise RuntimeError(f"{name} expects at least a 1-dimensional tensor")
    dim = wrap_dim(dim, len(shape))
    return dim, shape[dim]


def _piece_count(name: str, count: int) -> int:
    if not 0 < (count := operator.index(count)) <= _MOST_PIECES:
        raise RuntimeError(
            f"{name}: the number of pieces must be from 1 to {_MOST_PIECES}, and it is {count}."
        )
    return count


def _pieces(input: Tensor, dim: int, sizes: Sequence[int]) -> tuple[Tensor, ...]:
    starts = itertools.accumulate(sizes, initial=0)
    return tuple([apply_view(SLICE, input, (dim, size, 1), start) for size, start in zip(sizes, starts)])


@method
def split_with_sizes(input: Tensor, split_sizes: Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces of a dimension, with these sizes."""
    (dim, size), sizes = _cut_dim("split", input, dim), integers((split_sizes,))
    if sum(sizes) != size or has_negative(sizes):
        raise RuntimeError(
            f"split: the sizes {list(sizes)} must not be negative, and must sum to {size}, the size of "
            f"dimension {dim}."
        )
    return _pieces(input, dim, sizes)


def split(tensor: Tensor, split_size_or_sections: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces of a dimension: of the listed sizes, or of one size and then the rest.

    >>> gw.split(gw.tensor([1, 2, 3]), 2)
    (tensor([1, 2]), tensor([3]))
    """
    if type(split_size_or_sections) is not int and isinstance(split_size_or_sections, Sequence):
        return split_with_sizes(tensor, split_size_or_sections, dim)
    (dim, size), each = _cut_dim("split", tensor, dim), as_index(split_size_or_sections)
    if each < 0 or (size and not each):
        raise RuntimeError(f"split: a dimension of size {size} can't be cut into pieces of size {each}.")
    return _equal_pieces(tensor, dim, size, each) if size else _pieces(tensor, dim, [0])


def _equal_pieces(input: Tensor, dim: int, size: int, each: int) -> tuple[Tensor, ...]:
    count = _piece_count("split", -(-size // each)) - 1
    last = count * each
    if type(each) is not int:  # a range would need its value
        return _pieces(input, dim, [each] * count + [size - last])
    whole = apply_views(SLICE, input, (dim, each, 1), range(0, last, each))
    return (*whole, apply_view(SLICE, input, (dim, size - last, 1), last))


def _split_method(input: Tensor, split_size: int | Sequence[int], dim: int = 0) -> tuple[Tensor, ...]:
    """Views of consecutive pieces of a dimension: of the listed sizes, or of one size and then the rest."""
    return split(input, split_size, dim)


unsafe_split = aliases(_split_method, "split", "unsafe_split")


@method
@numpy_keywords
def chunk(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...]:
    """At most `chunks` views of consecutive pieces of a dimension, of which only the last may be smaller."""
    (dim, size), chunks = _cut_dim("chunk", input, dim), _piece_count("chunk", chunks)
    return _equal_pieces(input, dim, size, -(-size // chunks)) if size else _pieces(input, dim, [0] * chunks)


unsafe_chunk = aliases(chunk, "unsafe_chunk")


@method
@numpy_keywords
def tensor_split(
    input: Tensor, indices_or_sections: int | Sequence[int] | Tensor, dim: int = 0
) -> tuple[Tensor, ...]:
    """Views of a dimension cut at these indices, or into exactly this many nearly equal pieces."""
    dim, size = _cut_dim("tensor_split", input, dim)
    cuts: Any = indices_or_sections
    if isinstance(cuts, Tensor):
        if cuts.dtype is not dtypes.int64 or cuts.ndim > 1:
            raise RuntimeError(
                f"tensor_split: expected 0-d or 1-d int64, not {cuts.dtype.name} {tuple(cuts.shape)}."
            )
        cuts = cuts.tolist()
    if isinstance(cuts, Sequence):
        bounds = itertools.pairwise((0, *integers((cuts,)), size))
        return tuple(slice_along(input, dim, slice(*each)) for each in bounds)
    count = _piece_count("tensor_split", cuts)
    return _pieces(input, dim, [(size + count - 1 - at) // count for at in range(count)])


def _even_split(name: str, input: Tensor, cuts: int | Sequence[int], dim: int) -> tuple[Tensor, ...]:
    if not isinstance(cuts, int | tuple | list):
        raise TypeError(
            f"{name}: expected a number of pieces or a list of indices, not {type(cuts).__name__}."
        )
    if input.ndim <= dim or (isinstance(cuts, int) and input.shape[dim] % _piece_count(name, cuts)):
        raise RuntimeError(f"{name}: dimension {dim} of {tuple(input.shape)} can't be cut by {cuts}.")
    return tensor_split(input, cuts, dim)


@method
def hsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Views of the columns, or of a vector's elements, cut at these indices or into equal pieces."""
    return _even_split("hsplit", input, indices_or_sections, int(input.ndim > 1))


@method
def vsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Views of the rows, cut at these indices or into equal pieces."""
    if input.ndim < 2:
        raise RuntimeError(f"vsplit: expected at least 2 dimensions, but got shape {tuple(input.shape)}.")
    return _even_split("vsplit", input, indices_or_sections, 0)


@method
def dsplit(input: Tensor, indices_or_sections: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Views of dimension 2, cut at these indices or into equal pieces."""
    return _even_split("dsplit", input, indices_or_sections, 2)
