"""What a composite needs in order to refuse bad values, and to work in place, as a primitive would."""

from __future__ import annotations

from collections.abc import Callable

from gradwell.compiler.language import Number
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import can_cast
from gradwell.core.tensor import Tensor
from gradwell.ops.elementwise import Elementwise


def guard(name: str, message: str) -> Callable[[Tensor, Tensor], Tensor]:
    """A function of a condition and values. It gives the values back, or raises where the condition fails.

    A kernel makes the check, so a graph makes it too, on every call.
    """

    def checked(condition: Number, values: Number) -> Number:
        if not condition:
            raise RuntimeError(message)
        return values

    primitive = Elementwise(name, checked, [None, lambda grad: grad], conditions=1)
    return lambda condition, values: apply(primitive, (condition, values))


def overwrite(target: Tensor, result: Tensor) -> Tensor:
    """Finish an in-place operation, whose result must have the target's shape and suit its dtype."""
    if result.shape != target.shape:
        raise RuntimeError(f"A result of shape {tuple(result.shape)} doesn't fit into {tuple(target.shape)}.")
    if not can_cast(result.dtype, target.dtype):
        raise RuntimeError(
            f"result type {result.dtype.name} can't be cast to the desired output type {target.dtype.name}."
        )
    return target.copy_(result)
