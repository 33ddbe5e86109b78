"""Views whose elements may overlap in memory, so that their gradients are sums."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from gradwell.core.autograd.nodes import PartialGradient
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.primitive import View
from gradwell.core.shapes import Ints, integers, wrap_dim
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import method
from gradwell.ops.picking import Picks, put_
from gradwell.ops.ranges import arange
from gradwell.ops.views import attach_in_place


def _may_overlap(layout: Layout) -> bool:
    reach = 0
    for stride, size in sorted(zip(layout.strides, layout.shape)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def _summed_in_memory(values: Tensor, layout: Layout, offset: int, span: int) -> Tensor:
    """A vector of zeros, with each value added where `layout` puts it."""
    memory = values.new_zeros(span)
    if _may_overlap(layout):
        places = as_strided(arange(span, device=values.device), layout.shape, layout.strides, offset)
        return put_(memory, places, values, Picks("as_strided", (0,), 0), accumulates=True)
    as_strided(memory, layout.shape, layout.strides, offset).copy_(values)
    return memory


def _unstride(grad: Tensor, shift: int, layouts: Sequence[Layout], shape: Ints, strides: Ints) -> Tensor:
    source, result = layouts[0], layouts[0].viewed(shape, strides)
    if not source.numel or not result.numel:
        return grad.new_zeros(source.shape)
    offset = max(-shift, 0)
    span = offset + max(source.span, shift + result.span)
    memory = _summed_in_memory(grad, result, offset + shift, span)
    if _may_overlap(source):  # elements that share a place share its gradient
        memory = memory / _summed_in_memory(grad.new_ones(()), source, offset, span).clamp_min(1)
    return as_strided(memory, source.shape, source.strides, offset)


AS_STRIDED = View("as_strided", lambda x, shift, *, shape, strides: (x.viewed(shape, strides), 1), _unstride)


@method
def as_strided(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A view of the tensor's storage with any shape, strides and offset, all in elements, that fit in it."""
    shape, strides, own = integers((size,)), integers((stride,)), input.storage_offset()
    offset = own if storage_offset is None else operator.index(storage_offset)
    if len(shape) != len(strides) or min((offset, *strides)) < 0:
        raise RuntimeError(
            f"as_strided: the shape {shape} can't have the strides {strides} and offset {offset}."
        )
    span, available = input._layout.viewed(shape, strides).span, input._storage.nbytes() // input.itemsize
    if span and offset + span > available:
        raise RuntimeError(
            f"as_strided: the shape {shape} with strides {strides} and offset {offset} needs {offset + span} "
            f"elements, which is out of bounds for a storage of {available}."
        )
    view = apply(AS_STRIDED, (input, offset - own if span else 0), (shape, strides))
    base = view._base
    if span and base is not None and not 0 <= offset - base.storage_offset() <= base._layout.span - span:
        view._path = (
            None  # autograd repeats a written view on a copy of the base, which this one would overrun
        )
    return view


attach_in_place(as_strided)


def _unfolded_layout(x: Layout, *, dim: int, size: int, step: int) -> Layout:
    length, stride = (x.shape[dim], x.strides[dim]) if x.ndim else (1, 1)
    if not 0 <= size <= length or step < 1:
        raise RuntimeError(f"unfold: dimension {dim} of size {length} has no windows of {size} every {step}.")
    shape, strides = [*x.shape, size], [*x.strides, stride]
    if x.ndim:
        shape[dim], strides[dim] = (length - size) // step + 1, stride * step
    return x.viewed(shape, strides)


def _fold(grad: Tensor, layouts: Sequence[Layout], dim: int, size: int, step: int) -> Any:
    shape = layouts[0].shape
    if step >= size or not shape:
        return PartialGradient.of_view(grad, layouts[0].shape, lambda x: unfold(x, dim, size, step))
    places = unfold(arange(shape[dim], device=grad.device), 0, size, step)
    picks = Picks("unfold", (dim,), dim)
    return put_(grad.new_zeros(shape), places, grad.movedim(-1, dim + 1), picks, accumulates=True)


UNFOLD = View("unfold", _unfolded_layout, _fold)


@method
def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """A view of windows of `size` that start every `step` along a dimension. Each is a new last dimension."""
    return apply(UNFOLD, (input,), (wrap_dim(dimension, input.ndim), *integers((size, step))))
