"""Methods as older programs call them, such as `p.add_(-rate, p.grad)` for `p.add_(p.grad, alpha=-rate)`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from gradwell.core.tensor import Tensor

# Importing these attaches the methods.
from gradwell.ops import arithmetic, maths  # noqa: F401
from gradwell.ops.attach import METHODS, attach, method
from gradwell.ops.creation import tensor
from gradwell.ops.matmul import addmm  # noqa: F401


def _with_factors_first(
    function: Callable[..., Tensor], operands: int, *factors: str
) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def run(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        count = len(arguments) - operands
        if not 0 < count <= len(factors) or any(isinstance(x, Tensor) and x.ndim for x in arguments[:count]):
            return function(input, *arguments, **keywords)
        return function(input, *arguments[count:], **dict(zip(factors, arguments[:count])), **keywords)

    return run


for _names, _operands, _factors in (
    (("add", "sub"), 1, ("alpha",)),
    (("addcmul", "addcdiv"), 2, ("value",)),
    (("addmm", "addmv", "addr", "addbmm", "baddbmm"), 2, ("beta", "alpha")),
):
    for _name in (*_names, *(f"{each}_" for each in _names)):
        attach(_name, _with_factors_first(METHODS[_name], _operands, *_factors))


@method
def apply_(input: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element by what a Python function gives for it. This runs at Python's speed."""
    if input.requires_grad:
        raise RuntimeError("Can't call apply_() on a tensor that requires grad. Use `detach().apply_()`.")
    values = [callable(each) for each in input.flatten().tolist()]
    return input.copy_(tensor(values, dtype=input.dtype, device=input.device).view(input.shape))
