"""`Variable`, which old programs wrap their tensors in."""

from __future__ import annotations

from typing import Any

from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import empty


class _EveryTensor(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_EveryTensor):
    """Gives a tensor on the memory of `data`, with no history. Every tensor counts as a Variable."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = False, volatile: bool = False) -> Any:
        if not isinstance(data, Tensor | None):
            raise TypeError(f"Variable data has to be a tensor, but got {type(data).__name__}.")
        if volatile:
            warn("volatile has no effect, as in PyTorch. Use `with gw.no_grad():`.")
        return (empty(0) if data is None else data).detach().requires_grad_(requires_grad)
