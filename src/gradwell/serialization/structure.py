"""Python values to and from JSON. What JSON has stays as it is, and the rest are objects with a "type"."""

from __future__ import annotations

import base64
import math
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwell.core.devices import Device
from gradwell.core.dtypes import DTYPES, DType
from gradwell.core.shapes import Size
from gradwell.core.tensor import Tensor
from gradwell.nn import Buffer, Module, Parameter
from gradwell.serialization.errors import CheckpointError

Keys = tuple[Any, ...]  # the way from the root to a value

MAX_DEPTH = 100
_EXACT_IN_JSON = 2**53  # many readers hold every number in a double

# The names are part of the format.
_COLLECTIONS: dict[str, type] = {"tuple": tuple, "size": Size, "set": set, "frozenset": frozenset}
_MAPPINGS: dict[str, type] = {"dict": dict, "ordered_dict": OrderedDict, "counter": Counter}
_NAMES = {cls: name for name, cls in (_COLLECTIONS | _MAPPINGS).items()}


def encode(value: Any, add_tensor: Callable[[Tensor, Keys], int], keys: Keys = ()) -> Any:
    """The JSON for a value. `add_tensor` gives each tensor's number."""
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
    if cls is bytes:
        return {"type": "bytes", "base64": base64.b64encode(value).decode()}
    if cls is DType:
        return {"type": "dtype", "name": value.name}
    if cls is Device:
        return {"type": "device", "name": str(value)}
    if cls in (Tensor, Parameter, Buffer):
        return {"type": "tensor", "index": add_tensor(value, keys)}
    if cls is list or cls in _COLLECTIONS.values():
        items = [encode(item, add_tensor, (*keys, index)) for index, item in enumerate(value)]
        return items if cls is list else {"type": _NAMES[cls], "items": items}
    if cls not in _MAPPINGS.values():
        raise TypeError(
            f"gw.save: {_place(keys)} is a {cls.__name__}, which can't be saved. {_advice(value)}"
        )
    items = [[encode(part, add_tensor, (*keys, pair[0])) for part in pair] for pair in value.items()]
    node = {"type": _NAMES[cls], "items": items}
    if cls is OrderedDict and hasattr(value, "_metadata"):  # a state dict's layer versions
        node["metadata"] = encode(value._metadata, add_tensor, (*keys, "_metadata"))
    return node


def _place(keys: Keys) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in keys)


def _advice(value: Any) -> str:
    if isinstance(value, Module):
        return "Save its state_dict(), and give that to load_state_dict() of a new one."
    if isinstance(value, Tensor):
        return "Save its detach(), which is a plain tensor."
    if isinstance(value, np.ndarray):
        return "Convert it with gw.tensor(...) or tolist()."
    if hasattr(value, "state_dict"):
        return "Save its state_dict()."
    return "Convert it to plain dicts, lists, tuples, strings, numbers and tensors."


def decode(node: Any, tensors: Sequence[Tensor]) -> Any:
    """The reverse of `encode`. It builds only the classes that are named in this file."""
    match node:
        case list():
            return [decode(item, tensors) for item in node]
        case {"type": "int"}:
            return int(node["hex"], 16)
        case {"type": "float"}:
            return float(node["text"])
        case {"type": "bytes"}:
            return base64.b64decode(node["base64"], validate=True)
        case {"type": "dtype"}:
            return dtype_named(node["name"])
        case {"type": "device"}:
            return Device(node["name"])
        case {"type": "tensor"}:
            return tensors[node["index"]]
        case {"type": name} if name in _COLLECTIONS:
            return _COLLECTIONS[name](decode(node["items"], tensors))
        case {"type": name} if name in _MAPPINGS:
            mapping = _MAPPINGS[name](dict(decode(node["items"], tensors)))
            if "metadata" in node:
                mapping._metadata = decode(node["metadata"], tensors)
            return mapping
        case dict():
            raise CheckpointError(f"it holds a value of the unknown type {node['type']!r}. Upgrade Gradwell.")
    return node


def dtype_named(name: str) -> DType:
    if name not in DTYPES:
        raise CheckpointError(f"it uses the dtype {name}, and Gradwell has only {', '.join(DTYPES)}.")
    return DTYPES[name]
