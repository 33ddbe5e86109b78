"""The activations that draw random numbers."""

from __future__ import annotations

from gradwell.core.dispatch import apply
from gradwell.core.dtypes import finfo, float32, promote_types
from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor
from gradwell.ops.activations import LEAKY_RELU, leaky_relu
from gradwell.ops.checks import require_floats
from gradwell.ops.creation import empty_like, zeros_like
from gradwell.ops.generators import Generator

__all__ = ["rrelu", "rrelu_"]


def rrelu(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    inplace: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """`leaky_relu` with a slope between two bounds: drawn for each element in training, else their mean."""
    if not lower <= upper:
        raise RuntimeError(f"rrelu: the lower bound {lower} must not exceed the upper bound {upper}.")
    if not training:
        return leaky_relu(input, (lower + upper) / 2, inplace)
    require_floats("rrelu", input._layout)
    slopes = empty_like(input).uniform_(lower, upper, generator=generator)
    return apply(LEAKY_RELU, (input, slopes), (), (input,) if inplace else ())


def rrelu_(
    input: Tensor,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Generator | None = None,
) -> Tensor:
    """`rrelu` in place."""
    return rrelu(input, lower, upper, training, True, generator=generator)


def gumbel_softmax(
    logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1
) -> Tensor:
    """A differentiable draw of a class, nearer to one-hot as the temperature `tau` falls (Jang et al., 2017).

    With `hard` the result is one-hot, and keeps the gradient of the soft one.
    """
    if eps != 1e-10:
        warn("gumbel_softmax: `eps` is deprecated, and has no effect.")
    require_floats("gumbel_softmax", logits._layout)
    waits = empty_like(logits, dtype=promote_types(logits.dtype, float32)).exponential_()
    noise = waits.clamp(min=finfo(waits.dtype).tiny).log().to(logits.dtype)
    soft = ((logits - noise) / tau).softmax(dim)
    if not hard:
        return soft
    return zeros_like(soft).scatter(dim, soft.argmax(dim, True), 1.0) + (soft - soft.detach())
