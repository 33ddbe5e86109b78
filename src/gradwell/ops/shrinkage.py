"""The activations that pull values towards zero."""

from __future__ import annotations

from gradwell.compiler import maths
from gradwell.compiler.language import select
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import Scalar, finfo
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import deliver, method
from gradwell.ops.checks import require_floats
from gradwell.ops.tuned import Tuned

__all__ = ["hardshrink"]

KEPT_BEYOND: Tuned = Tuned(
    "kept_beyond",
    lambda value, x, limit: select(abs(x) <= limit, 0.0, value),
    [lambda grad, x, limit: apply(KEPT_BEYOND, (grad, x, limit)), None],
    tensors=2,
)
SOFTSHRINK = Tuned(
    "softshrink",
    lambda x, limit: select(abs(x) <= limit, 0.0, x - maths.copysign(limit, x)),
    [lambda grad, x, limit: apply(KEPT_BEYOND, (grad, x, limit))],
)
HARDSHRINK = Tuned(
    "hardshrink",
    lambda x, limit: select(abs(x) <= limit, 0.0, x),
    [lambda grad, x, limit: apply(KEPT_BEYOND, (grad, x, limit))],
)


@method
def hardshrink(input: Tensor, lambd: Scalar = 0.5, *, out: Tensor | None = None) -> Tensor:
    """0 within `lambd` of zero, and `x` elsewhere."""
    return deliver(apply(HARDSHRINK, (input, lambd)), out)


def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Each element moved towards zero by `lambd`, and no further than zero."""
    require_floats("softshrink", input._layout)
    if lambd < 0 or lambd > finfo(input.dtype).max:
        raise RuntimeError(
            f"softshrink: lambd must be from 0 to the largest {input.dtype.name}, not {lambd}."
        )
    return apply(SOFTSHRINK, (input, lambd))


def tanhshrink(input: Tensor) -> Tensor:
    """`x - tanh(x)`."""
    return input - input.tanh()
