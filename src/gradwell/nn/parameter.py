"""The tensors that a module keeps track of."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, NoReturn, Self

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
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


class UninitializedTensorMixin(Tensor):
    """A tensor whose shape isn't known yet. It has a dtype and a device, and can be given to an optimiser."""

    cls_to_become: ClassVar[type[Any]]

    def materialize(
        self, shape: Sequence[int], device: DeviceLike | None = None, dtype: DType | None = None
    ) -> None:
        """Become an ordinary tensor of this shape, with arbitrary values. It stays the same object."""
        self.data = empty(shape, device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become

    def _explanation(self) -> str:
        return f"An {type(self).__name__} has no shape yet. Call its module once, or load a state dict."

    @property
    def shape(self) -> NoReturn:
        raise RuntimeError(self._explanation())

    def numel(self) -> NoReturn:
        raise ValueError(self._explanation())

    def __repr__(self, *_: Any) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A lazy layer's parameter, until the first input gives it a shape."""

    cls_to_become = Parameter

    def __new__(
        cls, requires_grad: bool = True, device: DeviceLike | None = None, dtype: DType | None = None
    ) -> Self:
        return Tensor._make_subclass(cls, empty(0, device=device, dtype=dtype), requires_grad)


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    """A lazy layer's buffer, until the first input gives it a shape."""

    cls_to_become = Buffer

    def __new__(
        cls,
        requires_grad: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
        persistent: bool = True,
    ) -> Self:
        buffer = Tensor._make_subclass(cls, empty(0, device=device, dtype=dtype), requires_grad)
        buffer.persistent = persistent
        return buffer


def is_lazy(param: Any) -> bool:
    """Whether this is a parameter or a buffer that has no shape yet."""
    return isinstance(param, UninitializedTensorMixin)
