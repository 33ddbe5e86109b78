"""The tensors that a module keeps track of."""

from __future__ import annotations

from typing import Any, Self

from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import empty


def _given(cls: type, data: Tensor | None) -> Tensor:
    if data is None:
        return empty(0)
    if not isinstance(data, Tensor):
        raise TypeError(f"{cls.__name__} takes a tensor, not {type(data).__name__}. Use gw.tensor(data).")
    return data


class Parameter(Tensor):
    """A tensor to be trained. Assigned to a module's attribute, it is listed among the module's parameters.

    It shares the memory of `data`, and none of its history.

    >>> gw.nn.Parameter(gw.ones(2)).requires_grad
    True
    """

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        if modes.capture:
            modes.capture.note_parameter()
        return Tensor._make_subclass(cls, _given(cls, data), requires_grad)

    def __repr__(self, *_: Any) -> str:
        return f"Parameter containing:\n{self.detach().requires_grad_(self.requires_grad)!r}"


class Buffer(Tensor):
    """A module's state that isn't trained. Assigning it to an attribute does what `register_buffer` does."""

    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        data = _given(cls, data)
        buffer = Tensor._make_subclass(cls, data, data.requires_grad)
        buffer.persistent = persistent
        return buffer

    def __repr__(self, *_: Any) -> str:
        return repr(self.detach().requires_grad_(self.requires_grad))
