"""Batching rules for views. Each gives a view of the whole batch, so that writes reach it."""

from __future__ import annotations

from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor
from gradwell.ops import views
from gradwell.ops.batching.calls import BatchedCall, Rule
from gradwell.ops.striding import AS_STRIDED, UNFOLD


def restrided(whole: Tensor, layout: Layout, shift: int) -> Tensor:
    """For each example, the view with this layout that starts `shift` elements on."""
    shape, strides = (whole.shape[0], *layout.shape), (whole.stride(0), *layout.strides)
    return apply(AS_STRIDED, (whole, shift), (shape, strides))


def any_view(call: BatchedCall) -> Tensor:
    """A view is its layout and its start, whichever primitive made it."""
    whole, layout = call.operands[0], call.results[0]
    if layout.dtype is not whole.dtype:  # these reinterpret the last dimension, and leave the others alone
        view = call.run(call.operands)
        if view.shape[1:] != layout.shape:
            raise NotImplementedError(f"vmap: {call.primitive.name} can't be mapped over this shape.")
        return view
    shift = call.results[1] * call.operands[1] if len(call.results) > 1 else 0
    return restrided(whole if call.primitive.differentiable else whole.detach(), layout, shift)


def _reshaped(call: BatchedCall) -> Tensor:
    return call.operands[0].view(call.size, *call.results[0].shape)


def _expanded(call: BatchedCall) -> Tensor:
    return call.aligned(0, call.results[0].ndim).expand(call.size, *call.results[0].shape)


def _permuted(call: BatchedCall) -> Tensor:
    dims = call.keywords["dims"]
    return call.run(call.operands, dims=(0, *[dim % len(dims) + 1 for dim in dims]))


def _along_next_dim(call: BatchedCall) -> Tensor:
    return call.run(call.operands, dim=call.keywords["dim"] + 1) if call.layouts[0].ndim else any_view(call)


RULES: dict[Primitive, Rule] = {
    **dict.fromkeys((views.VIEW, views.SQUEEZE, views.UNSQUEEZE), _reshaped),
    **dict.fromkeys((views.SELECT, views.SLICE, UNFOLD), _along_next_dim),
    views.EXPAND: _expanded,
    views.PERMUTE: _permuted,
    views.DETACH: lambda call: call.run(call.operands),
}
