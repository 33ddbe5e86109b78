"""The losses that ask one score or distance to beat another by a margin."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor
from gradwell.kernels.margins import multilabel_margin
from gradwell.ops.activations import logsigmoid
from gradwell.ops.checks import require_floats
from gradwell.ops.comparison import where
from gradwell.ops.losses import chosen_reduction, reduce_losses
from gradwell.ops.pairwise import pairwise_distance
from gradwell.runtime.launch import Launch

_LEAST_SQUARED_LENGTH = 1e-12  # PyTorch's guard against a vector of zeros


def _require_same_ndim(name: str, *tensors: Tensor) -> None:
    if len({each.ndim for each in tensors}) > 1:
        shapes = [tuple(each.shape) for each in tensors]
        raise RuntimeError(f"{name}: all inputs need the same number of dimensions, but they are {shapes}.")


def margin_ranking_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - target * (input1 - input2))`: a target of 1 ranks the first higher, and -1 lower."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    _require_same_ndim("margin_ranking_loss", input1, input2, target)
    return reduce_losses((-target * (input1 - input2) + margin).clamp_min(0), reduction)


def hinge_embedding_loss(
    input: Tensor,
    target: Tensor,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The distance `input` where the target is 1, and `max(0, margin - input)` where it is -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    apart = where(target != 1, (margin - input).clamp_min(0), 0)
    return reduce_losses(apart + where(target != -1, input, 0), reduction)


def cosine_embedding_loss(
    input1: Tensor,
    input2: Tensor,
    target: Tensor,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """For each pair of vectors, `1 - cosine` where the target is 1, and `max(0, cosine - margin)` at -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    if target.ndim > 1 or not input1.ndim == input2.ndim == target.ndim + 1:
        raise RuntimeError(
            f"cosine_embedding_loss: expected two vectors or matrices and a target of one dimension fewer, "
            f"but got {tuple(input1.shape)}, {tuple(input2.shape)} and {tuple(target.shape)}."
        )
    first, second = ((each * each).sum(-1) + _LEAST_SQUARED_LENGTH for each in (input1, input2))
    cosine = (input1 * input2).sum(-1) / (first * second).sqrt()
    losses = where(target == 1, 1 - cosine, where(target == -1, (cosine - margin).clamp_min(0), 0))
    return reduce_losses(losses, reduction)


def soft_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`log(1 + exp(-target * input))`, for targets of 1 or -1."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    return reduce_losses(-logsigmoid(input * target.expand(input.shape).to(input.dtype)), reduction)


def multilabel_soft_margin_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """The binary cross-entropy of logits, averaged over the classes in the last dimension."""
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = (1 - target) * input - logsigmoid(input)
    return reduce_losses((losses if weight is None else losses * weight).sum(-1) / input.size(-1), reduction)


def _as_rows(name: str, input: Tensor, target: Tensor) -> Tensor:
    require_floats(name, input._layout)
    if input.ndim > 2 or (input.ndim and input.shape[-1] == 0):
        raise RuntimeError(f"{name}: expected a vector or a matrix of scores, but got {tuple(input.shape)}.")
    if target.dtype is not dtypes.int64:
        raise RuntimeError(
            f"{name}: expected int64 class indices as the target, but got {target.dtype.name}."
        )
    return input if input.ndim == 2 else input.reshape(1, -1)


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin - x[target] + x[i]) ** p`, summed over wrong classes i, over the number of classes."""
    name, reduction = "multi_margin_loss", chosen_reduction(size_average, reduce, reduction)
    if p not in (1, 2) or (weight is not None and weight.ndim != 1):
        raise ValueError(f"{name}: p must be 1 or 2, and any weight a vector.")
    rows = _as_rows(name, input, target)
    count, classes = rows.shape
    if target.ndim > 1 or target.numel() != count:
        raise RuntimeError(f"{name}: expected {count} targets, but got the shape {tuple(target.shape)}.")
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(f"{name}: expected a weight for each of {classes} classes, not {len(weight)}.")
    right = target.reshape(count, 1)
    excess = (rows + (margin - rows.gather(1, right))).relu().scatter(1, right, 0.0)
    losses = (excess if p == 1 else excess * excess).sum(1) / classes
    if weight is not None:
        losses = losses * weight.gather(0, right.view(count))
    return reduce_losses(losses.view(target.shape), reduction)


def _multilabel_layout(x: Layout, target: Layout) -> tuple[Layout, Layout]:
    assert x.shape == target.shape and x.is_contiguous and target.is_contiguous
    return x.resized(x.shape[:1]), x.resized(x.shape)


def _multilabel_launch(*layouts: Any) -> Launch:
    return multilabel_margin.prepare(*[each.buffer for each in layouts], *layouts[0].shape)


MULTILABEL_MARGIN = Primitive(
    "multilabel_margin",
    _multilabel_layout,
    _multilabel_launch,
    [lambda grad, slopes: grad.unsqueeze(1) * slopes, None],
    results=("losses", "slopes"),
    differentiable=1,
)


def multilabel_margin_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`multi_margin_loss`, summed over several right classes: those in a row of `target` before any -1."""
    name, reduction = "multilabel_margin_loss", chosen_reduction(size_average, reduce, reduction)
    rows = _as_rows(name, input, target)
    if target.shape != input.shape and (
        input.ndim == 2 or target.ndim > 1 or target.numel() != input.numel()
    ):
        raise RuntimeError(
            f"{name}: the target is {tuple(target.shape)}, and the input {tuple(input.shape)}."
        )
    losses = apply(MULTILABEL_MARGIN, (rows.contiguous(), target.reshape(rows.shape).contiguous()))[0]
    return reduce_losses(losses if input.ndim == 2 else losses.squeeze(0), reduction)


def triplet_margin_with_distance_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """`max(0, margin + distance(anchor, positive) - distance(anchor, negative))`.

    With `swap`, the negative's distance is to whichever of the other two is nearer.
    """
    reduction = chosen_reduction(None, None, reduction)
    if margin <= 0:
        raise ValueError(f"A triplet loss needs a margin greater than 0, not {margin}.")
    _require_same_ndim("triplet_margin_loss", anchor, positive, negative)
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(anchor, positive), distance(anchor, negative)
    if swap:
        far = far.minimum(distance(positive, negative))
    return reduce_losses((margin + near - far).clamp_min(0), reduction)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`triplet_margin_with_distance_loss`, with the `pairwise_distance` of order `p`."""
    return triplet_margin_with_distance_loss(
        anchor,
        positive,
        negative,
        distance_function=lambda a, b: pairwise_distance(a, b, p, eps),
        margin=margin,
        swap=swap,
        reduction=chosen_reduction(size_average, reduce, reduction),
    )
