"""Batching rules for the indexed read and the indexed write."""

from __future__ import annotations

from typing import Any

from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor
from gradwell.ops.batching.calls import BatchedCall, Rule
from gradwell.ops.joining import cat
from gradwell.ops.picking import PUT, TAKE, Picks
from gradwell.ops.ranges import arange


def _for_batch(call: BatchedCall) -> tuple[Tensor, Tensor, Picks, int]:
    """The tensor, the index and the picks for all examples, and the batch's place in the picked shape."""
    x, index = call.operands[:2]
    picks: Picks = call.keywords["picks"]
    moved = picks._replace(
        dims=tuple(dim + 1 for dim in picks.dims), labels=picks.labels or picks.dims, frozen=None
    )
    if picks.place is None:
        return call.batch(0), call.batch(1), moved, 0
    if not call.is_mapped[0]:
        return x, index, picks, picks.place
    if not call.is_mapped[1]:
        return x, index, moved._replace(place=picks.place + 1), 0
    # Each example indexes its own tensor, so its number is one more coordinate.
    index = index.long() if len(picks.dims) > 1 else index.long().unsqueeze(-1)
    numbers = arange(call.size, device=index.device).view(call.size, *[1] * (index.ndim - 1))
    index = cat([numbers.expand(*index.shape[:-1], 1), index], -1)
    return x, index, moved._replace(dims=(0, *moved.dims), labels=(0, *moved.labels)), picks.place


def _take(call: BatchedCall) -> Tensor:
    x, index, picks, place = _for_batch(call)
    if (frozen := call.keywords["picks"].frozen) != picks.frozen and x.requires_grad:
        flows = arange(x.shape[1], device=x.device) != frozen
        x = x.where(flows.view(-1, *[1] * (x.ndim - 2)), x.detach())
    return call.run((x, index), picks=picks).movedim(place, 0)


def _put(call: BatchedCall) -> Any:
    x, index, picks, place = _for_batch(call)
    ndim = TAKE.infer(*call.layouts[:2], picks=call.keywords["picks"]).ndim
    values = call.aligned(2, ndim)
    if isinstance(values, Tensor) and place:
        values = values.view((1,) * (ndim + 1 - values.ndim) + values.shape).movedim(0, place)
    return call.run((x, index, values), picks=picks)


RULES: dict[Primitive, Rule] = {TAKE: _take, PUT: _put}
