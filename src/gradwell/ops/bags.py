"""Embeddings of bags of indices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.modes import modes, no_grad
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor
from gradwell.kernels.bags import Sizes, reduce_bags
from gradwell.ops.checks import require_floats, unsupported
from gradwell.ops.gathering import embedding
from gradwell.ops.joining import cat
from gradwell.ops.ranges import arange
from gradwell.runtime.launch import Launch

_NAME = "embedding_bag"


def _bags_layout(
    table: Layout,
    indices: Layout,
    offsets: Layout,
    factors: Layout | None,
    *,
    is_max: bool,
    has_end: bool,
    padding: int,
) -> tuple[Layout | None, ...]:
    require_floats(_NAME, table, factors)
    if has_end and not offsets.numel:
        raise RuntimeError(f"{_NAME}: include_last_offset needs at least one offset.")
    shape = offsets.numel - has_end, table.shape[1]
    reduced = (None, indices.resized(shape)) if is_max else (table.resized(shape), None)
    return (*reduced, indices.resized(shape[:1]), indices.resized(indices.shape))


def _bags_launch(*layouts: Any, is_max: bool, has_end: bool, padding: int) -> Launch:
    (rows, width), indices, offsets = layouts[0].shape, layouts[1].numel, layouts[2].numel
    sizes = Sizes(rows, width, indices, offsets, offsets - has_end, padding)
    return reduce_bags.prepare(*[each and each.buffer for each in layouts], sizes)


def _bags_gradients(
    grad: Tensor,
    table: Tensor,
    indices: Tensor,
    factors: Tensor | None,
    owners: Tensor,
    needs: Sequence[bool],
) -> tuple[Tensor | None, ...]:
    by_rows = cat([grad, grad.new_zeros(1, grad.shape[1])]).index_select(0, owners)
    by_table = by_factors = None
    if needs[0]:
        scaled = by_rows if factors is None else by_rows * factors.unsqueeze(1)
        by_table = grad.new_zeros(table.shape).index_add_(0, indices, scaled)
    if needs[3]:
        by_factors = (by_rows * table.index_select(0, indices)).sum(1)
    return by_table, None, None, by_factors


BAGS = Primitive(
    _NAME,
    _bags_layout,
    _bags_launch,
    _bags_gradients,
    results=("sums", "winners", "counts", "owners"),
    differentiable=1,
)


def _as_indices(given: Tensor) -> Tensor:
    if given.dtype not in (dtypes.int32, dtypes.int64):
        raise RuntimeError(f"{_NAME}: indices and offsets must be int32 or int64, not {given.dtype.name}.")
    return given.long().flatten().contiguous()


def embedding_bag(
    input: Tensor,
    weight: Tensor,
    offsets: Tensor | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Tensor | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """The "sum", "mean" or "max" of the rows of `weight` in each bag, and zeros for an empty one.

    A bag is a row of a matrix `input`, or the part of a vector from one of the `offsets` to the next. The
    row `padding_idx` is left out. `per_sample_weights` scales the terms of a sum.
    """
    if mode not in ("sum", "mean", "max") or (mode == "max" and (sparse or scale_grad_by_freq)):
        raise ValueError(f"{_NAME}: the mode must be sum, mean, or max with plain gradients, not {mode!r}.")
    if modes.grad_enabled and weight.requires_grad:  # both concern only that gradient
        unsupported(_NAME, sparse=sparse, scale_grad_by_freq=scale_grad_by_freq)
    if weight.ndim != 2:
        raise ValueError(f"{_NAME}: the weight must be a matrix, and it has shape {tuple(weight.shape)}.")
    if input.ndim == 2 and offsets is None:
        offsets, include_last_offset = arange(input.shape[0], device=input.device) * input.shape[1], False
    elif input.ndim != 1 or offsets is None or offsets.ndim != 1:
        raise ValueError(
            f"{_NAME}: expected a matrix of indices, or a vector of them and a vector of offsets."
        )
    factors = per_sample_weights
    if factors is not None:
        if factors.shape != input.shape:
            raise ValueError(
                f"{_NAME}: per_sample_weights is {tuple(factors.shape)}, not {tuple(input.shape)}."
            )
        if mode != "sum":
            raise NotImplementedError(f"{_NAME}: per_sample_weights needs mode='sum', not {mode!r}.")
        factors = factors.flatten().contiguous()
    if padding_idx is not None and not -len(weight) <= padding_idx < len(weight):
        raise RuntimeError(f"{_NAME}: {padding_idx=} must be within the {len(weight)} rows.")
    if max_norm is not None:
        with no_grad():
            embedding(input, weight, None, max_norm, norm_type)
    operands = weight.contiguous(), _as_indices(input), _as_indices(offsets), factors
    padding = -1 if padding_idx is None else padding_idx % len(weight)
    sums, winners, counts, _ = apply(BAGS, operands, (mode == "max", bool(include_last_offset), padding))
    if mode == "max":
        return weight.gather(0, winners).masked_fill(counts.unsqueeze(1) == 0, 0)
    return sums if mode == "sum" else sums / counts.clamp(min=1).unsqueeze(1)
