"""Python values to and from JSON. What JSON has stays as it is, and the rest are objects with a "type"."""

from __future__ import annotations

import base64
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from gradwell.core.devices import Device
from gradwell.core.dtypes import DType
from gradwell.core.shapes import Size
from gradwell.core.tensor import Tensor
from gradwell.data.pipeline.columns import Columns
from gradwell.nn import Buffer, Module, Parameter
from gradwell.serialization import allowed, objects
from gradwell.serialization.errors import CheckpointError
from gradwell.serialization.placement import dtype_named

Keys = tuple[Any, ...]  # the way from the root to a value

MAX_DEPTH = 100
_EXACT_IN_JSON = 2**53  # many readers hold every number in a double

# The names are part of the format.
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "size": Size, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {
    "dict": dict,
    "ordered_dict": OrderedDict,
    "counter": Counter,
    "columns": Columns,
}
_NAMES = {cls: name for name, cls in (_COLLECTIONS | _MAPPINGS).items()}


class Encoder:
    """`add_tensor` gives each tensor's number."""

    def __init__(self, add_tensor: Callable[[Tensor, Keys], int]) -> None:
        self.add_tensor = add_tensor
        self.instances: dict[int, tuple[int, Any]] = {}  # each is kept, so that its id stays its own

    def encode(self, value: Any, keys: Keys = ()) -> Any:
        if len(keys) > MAX_DEPTH:
            raise ValueError(
                f"gw.save: {_place(keys[:3])} contains itself, or is nested more than {MAX_DEPTH} deep."
            )
        if isinstance(value, np.bool_ | np.number | np.str_):
            value = value.item()
        cls = type(value)
        if value is None or cls in (bool, str):
            return value
        if cls is int:
            return value if abs(value) < _EXACT_IN_JSON else {"type": "int", "hex": hex(value)}
        if cls is float:
            return value if math.isfinite(value) else {"type": "float", "text": repr(value)}
        if cls is complex:
            return {"type": "complex", "items": self.encode([value.real, value.imag])}
        if cls is bytes:
            return {"type": "bytes", "base64": base64.b64encode(value).decode()}
        if cls is DType:
            return {"type": "dtype", "name": value.name}
        if cls is Device:
            return {"type": "device", "name": str(value)}
        if cls in (Tensor, Parameter, Buffer):
            return {"type": "tensor", "index": self.add_tensor(value, keys)}
        if cls is list or cls in _COLLECTIONS.values():
            items = [self.encode(item, (*keys, index)) for index, item in enumerate(value)]
            return items if cls is list else {"type": _NAMES[cls], "items": items}
        if cls not in _MAPPINGS.values():
            return self._other(getattr(cls, "_orig_mod", value), keys)  # a compiled module's original
        items = [[self.encode(part, (*keys, pair[0])) for part in pair] for pair in value.items()]
        node = {"type": _NAMES[cls], "items": items}
        if cls is OrderedDict and hasattr(value, "_metadata"):  # a state dict's layer versions
            node["metadata"] = self.encode(value._metadata, (*keys, "_metadata"))
        return node

    def _other(self, value: Any, keys: Keys) -> dict[str, Any]:
        if id(value) in self.instances:
            return {"type": "reference", "id": self.instances[id(value)][0]}
        if isinstance(value, type | FunctionType | BuiltinFunctionType):
            if name := allowed.name_for(value):
                return {"type": "global", "name": name}
        elif parts := objects.take_apart(value):
            fields, contents = parts
            arguments = self.encode(contents.pop("arguments"), keys)
            number, _ = self.instances[id(value)] = len(self.instances), value  # its state may refer to it
            rest = {name: self.encode(each, keys) for name, each in contents.items()}
            return {"type": "object", "id": number, **fields, "arguments": arguments, **rest}
        raise TypeError(
            f"gw.save: {_place(keys)} is a {type(value).__name__}, which can't be saved. {_advice(value)}"
        )


def _place(keys: Keys) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in keys)


def _advice(value: Any) -> str:
    if isinstance(value, Module):
        return "Save its state_dict(), and give that to load_state_dict() of a new one."
    if isinstance(value, FunctionType):
        return "Define it with `def`, so that it has a name."
    if isinstance(value, Tensor):
        return "Save its detach(), which is a plain tensor."
    if isinstance(value, np.ndarray):
        return "Convert it with gw.tensor(...) or tolist()."
    if hasattr(value, "state_dict"):
        return "Save its state_dict()."
    return "Convert it to plain dicts, lists, tuples, strings, numbers and tensors."


class Decoder:
    """The reverse of `Encoder`. It builds only the classes that are named here, and those `allowed`."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors = tensors
        self.instances: dict[int, Any] = {}

    def decode(self, node: Any) -> Any:
        match node:
            case list():
                return [self.decode(item) for item in node]
            case {"type": "int"}:
                return int(node["hex"], 16)
            case {"type": "float"}:
                return float(node["text"])
            case {"type": "complex"}:
                return complex(*self.decode(node["items"]))
            case {"type": "bytes"}:
                return base64.b64decode(node["base64"], validate=True)
            case {"type": "dtype"}:
                return dtype_named(node["name"])
            case {"type": "device"}:
                return Device(node["name"])
            case {"type": "tensor"}:
                return self.tensors[node["index"]]
            case {"type": "global"}:
                return allowed.find(node["name"])
            case {"type": "reference"}:
                return self.instances[node["id"]]
            case {"type": "object"}:
                instance = objects.make(node["class"], node["call"], self.decode(node["arguments"]))
                self.instances[node["id"]] = instance
                objects.fill(instance, *self.decode([node["state"], node["items"], node["pairs"]]))
                return instance
            case {"type": name} if name in _COLLECTIONS:
                return _COLLECTIONS[name](self.decode(node["items"]))
            case {"type": name} if name in _MAPPINGS:
                mapping = _MAPPINGS[name](dict(self.decode(node["items"])))
                if "metadata" in node:
                    mapping._metadata = self.decode(node["metadata"])
                return mapping
            case dict():
                raise CheckpointError(
                    f"it holds a value of the unknown type {node['type']!r}. Upgrade Gradwell."
                )
        return node
