"""Reads the pickle in a PyTorch file without running it.

A pickle does harm through the globals that it calls and the state that it sets. Here each global is looked up
in a table of our own stand-ins, and only a state dict or an instance of a listed class can be given state.
"""

from __future__ import annotations

import pickle
from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, Any

from gradwell.core.devices import Device
from gradwell.core.dtypes import DTYPES, DType, boolean
from gradwell.core.shapes import Size
from gradwell.core.tensor import Tensor, allocate
from gradwell.nn import Module, Parameter
from gradwell.serialization import allowed, objects
from gradwell.serialization.errors import CheckpointError, RefusedGlobalError
from gradwell.serialization.placement import checked_layout, checked_view, dtype_named

_STORAGE_DTYPES = {
    "Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64",
    "Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64",
    "ComplexFloat": "complex64", "ComplexDouble": "complex128", "Untyped": "uint8",
}  # fmt: skip
_OTHER_DTYPES = ("bits", "complex", "float", "int", "qint", "quint", "uint")  # how their names start


@dataclass
class Stored:
    """The memory that a file keeps under one key."""

    key: str
    dtype: DType
    memory: Tensor
    is_used: bool = False


def _checked(value: Any, cls: type) -> Any:
    if not isinstance(value, cls):
        raise TypeError(f"expected a {cls.__name__}, but got {type(value).__name__}")
    return value


def _tensor(
    stored: Stored, offset: Any, shape: Any, strides: Any, grad: Any, dtype: DType | None, flags: Any
) -> Tensor:
    _checked(stored, Stored).is_used = True
    dtype = stored.dtype if dtype is None else _checked(dtype, DType)
    if flags and any(flags.values()):
        raise CheckpointError(
            "it holds a lazily conjugated or negated tensor. Save its resolve_conj().resolve_neg()."
        )
    if dtype is boolean and stored.dtype is not boolean:  # kernels count on 0 or 1
        raise TypeError(f"a bool tensor on {stored.dtype.name} memory")
    view = checked_view(stored.memory, checked_layout(shape, strides, dtype), offset, stored.key)
    return view.requires_grad_(grad)


def _tensor_v2(
    stored: Stored, offset: Any, shape: Any, strides: Any, grad: Any = False, _: Any = None, flags: Any = None
) -> Tensor:
    return _tensor(stored, offset, shape, strides, grad, None, flags)


def _tensor_v3(
    stored: Stored, offset: Any, shape: Any, strides: Any, grad: Any, _: Any, dtype: DType, flags: Any = None
) -> Tensor:
    return _tensor(stored, offset, shape, strides, grad, dtype, flags)


def _meta_tensor(dtype: DType, shape: Any, strides: Any, grad: Any) -> Tensor:
    return allocate(checked_layout(shape, strides, _checked(dtype, DType))).requires_grad_(grad)


def _parameter(data: Tensor, grad: Any, _: Any, attributes: Any = None) -> Tensor:
    parameter = Parameter(data, grad)
    vars(parameter).update(attributes or {})
    return parameter


def _with_attributes(rebuild: Any, cls: Any, arguments: Any, attributes: Any) -> Tensor:
    if cls is not _plain_tensor_class:
        raise RefusedGlobalError(f"it holds a tensor of the subclass {cls!r}. Save its detach().")
    tensor = _checked(rebuild(*arguments), Tensor)
    vars(tensor).update(attributes or {})
    return tensor


def _plain_tensor_class() -> None:
    """Stands for `torch.Tensor`, which a file may name and may not call."""
    raise TypeError("a call of Tensor")


_STAND_INS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # how protocol 2 spells bytes
    **{f"builtins.{cls.__name__}": cls for cls in (bytearray, bytes, complex, frozenset, set)},
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
    "torch.Size": Size,
    "torch.Tensor": _plain_tensor_class,
    "torch.device": Device,
    "torch._tensor._rebuild_from_type_v2": _with_attributes,
    "torch._utils._rebuild_meta_tensor_no_storage": _meta_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._utils._rebuild_tensor": _tensor_v2,
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
}


class Unpickler(pickle._Unpickler):
    """It extends the Python unpickler, since the C one doesn't let an instruction be replaced."""

    stack: list[Any]

    def __init__(self, stream: IO[bytes], fetch: Callable[[str, DType, int, str], Tensor]) -> None:
        """`fetch` takes a key, a dtype, a count of elements and the device that they were saved on."""
        super().__init__(stream, encoding="utf-8")
        self.fetch = fetch
        self.stored: dict[str, Stored] = {}

    def find_class(self, module: str, name: str) -> Any:
        full_name = f"{'builtins' if module == '__builtin__' else module}.{name}"
        if full_name in _STAND_INS:
            return _STAND_INS[full_name]
        if module in ("torch", "torch.cuda", "torch.storage"):
            if name.endswith("Storage") and name.removesuffix("Storage") in _STORAGE_DTYPES:
                return dtype_named(_STORAGE_DTYPES[name.removesuffix("Storage")])
            if name in DTYPES or (name.startswith(_OTHER_DTYPES) and any(map(str.isdigit, name))):
                return dtype_named(name)
        found = allowed.listed(full_name)
        if found is None or (isinstance(found, type) and issubclass(found, Module | Tensor)):
            raise RefusedGlobalError(
                f"it asks for {full_name!r}, and a PyTorch file may hold only dense tensors and plain "
                "containers. Of a model, save the state_dict(). Any other class that you trust can be "
                "listed in gw.serialization.safe_globals."
            )
        return found

    def persistent_load(self, pid: Any) -> Stored:
        kind, dtype, key, saved_on, count, *window = pid
        if kind != "storage" or any(window):
            raise RefusedGlobalError(
                f"it holds a whole module or a part of a storage ({dtype!r}). Save the model's state_dict()."
            )
        if key not in self.stored:
            memory = self.fetch(key, _checked(dtype, DType), _checked(count, int), _checked(saved_on, str))
            self.stored[key] = Stored(key, dtype, memory)
        return self.stored[key]

    def load(self) -> Any:
        value = super().load()
        if not all(each.is_used for each in self.stored.values()):
            raise RefusedGlobalError("it holds a storage without a tensor. Save the tensor.")
        return value

    def _set_state(self) -> None:
        state, instance = self.stack.pop(), self.stack[-1]
        cls = type(instance)
        classes = [each[0] if isinstance(each, tuple) else each for each in allowed.get_safe_globals()]
        if cls is OrderedDict:
            vars(instance).update(state)
        elif cls in classes and not isinstance(instance, Tensor | DType):  # their fields guard memory
            objects.set_state(instance, state)
        else:
            name = f"{cls.__module__}.{cls.__qualname__}"
            raise RefusedGlobalError(f"it sets the state of a {name!r}, which it may not.")

    dispatch = {**pickle._Unpickler.dispatch, pickle.BUILD[0]: _set_state}  # type: ignore[dict-item]  # noqa: RUF012
