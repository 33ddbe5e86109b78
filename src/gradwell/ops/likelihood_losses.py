"""Negative log-likelihoods of counts and of real values."""

from __future__ import annotations

import math

from gradwell.compiler.language import Number, maximum
from gradwell.core.dispatch import apply
from gradwell.core.tensor import Tensor
from gradwell.ops.comparison import where
from gradwell.ops.losses import chosen_reduction, reduce_losses
from gradwell.ops.tuned import Tuned


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`rate - target * log(rate)`, where `input` is the rate or its logarithm.

    `full` adds Stirling's approximation of `log(target!)`.
    """
    reduction = chosen_reduction(size_average, reduce, reduction)
    losses = input.exp() - target * input if log_input else input - target * (input + eps).log()
    if full:
        count = target.clamp(min=1)
        stirling = count * count.log() - count + 0.5 * (2 * math.pi * count).log()
        losses = losses + where(target <= 1, 0.0, stirling).to(losses.dtype)
    return reduce_losses(losses, reduction)


def _floored_variance(variance: Number, floor: Number) -> Number:
    if variance < 0:
        raise ValueError("gaussian_nll_loss: var has negative entries")
    return maximum(variance, floor)


# The floor is a guard against dividing by zero, and takes no gradient away.
FLOORED_VARIANCE = Tuned("floored_variance", _floored_variance, [lambda grad: grad])


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """`(log(var) + (input - target) ** 2 / var) / 2`, with `var` at least `eps`. `full` adds the constant.

    `var` has the input's shape, or that with one size 1, or that without the last dimension.
    """
    reduction = chosen_reduction(None, None, reduction)
    if not isinstance(var, Tensor):
        var = input.new_full((), var)
    elif var.shape != input.shape and var.shape == input.shape[:-1]:
        var = var.unsqueeze(-1)
    elif var.ndim != input.ndim or [n for n, m in zip(var.shape, input.shape) if n != m] not in ([], [1]):
        raise ValueError(f"gaussian_nll_loss: a var of {tuple(var.shape)} doesn't fit {tuple(input.shape)}.")
    var = apply(FLOORED_VARIANCE, (var, eps))
    losses = 0.5 * (var.log() + (input - target).square() / var)
    return reduce_losses(losses + 0.5 * math.log(2 * math.pi) if full else losses, reduction)
