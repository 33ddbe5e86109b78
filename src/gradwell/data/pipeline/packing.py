"""Elements as bytes, for saved states and cache files.

The bytes are the length of a JSON text (8, little-endian), that text, and the arrays' contents in order.
In the text, a string, an index and None are themselves, and all else is a list that starts with its kind.
"""

from __future__ import annotations

import base64
import io
import json
import sys
from collections import OrderedDict, namedtuple
from functools import cache
from typing import Any

import numpy as np

from gradwell.core.dtypes import named
from gradwell.core.tensor import Tensor
from gradwell.data.pipeline.columns import Columns
from gradwell.data.pipeline.elements import array_leaf, layout_for, with_tensors

_DICTS: dict[str, type] = {"columns": Columns, "ordered_dict": OrderedDict, "dict": dict}


def _encode(value: Any, contents: list[bytes]) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return ["bytes", base64.b64encode(value).decode()]
    if isinstance(value, np.ndarray | Tensor):
        array = array_leaf(value)
        if array.dtype.hasobject:
            return ["strings", array.shape, [_encode(each, contents) for each in array.flat]]
        contents.append(array.tobytes())
        return ["tensor", array.shape, layout_for((), array.dtype).dtype.name]
    if isinstance(value, dict):
        kind = next(name for name, cls in _DICTS.items() if isinstance(value, cls))
        return [kind, [_encode(pair, contents) for pair in value.items()]]
    if isinstance(value, tuple):
        parts, cls = [_encode(each, contents) for each in value], type(value)
        if hasattr(value, "_fields"):
            return ["named_tuple", parts, cls.__module__, cls.__name__, value._fields]
        return ["tuple", parts]
    raise TypeError(
        f"An element that holds a {type(value).__name__} can't be stored. Have the function that made it "
        "return tensors, arrays or strings."
    )


@cache
def _named_tuple(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """The user's own class if it is loaded, and otherwise one like it. Nothing is imported."""
    cls = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    if isinstance(cls, type) and issubclass(cls, tuple) and getattr(cls, "_fields", None) == fields:
        return cls
    return namedtuple(name, fields, rename=True)


def _decode(node: Any, contents: io.BytesIO) -> Any:
    match node:
        case ["tensor", shape, dtype]:
            array = np.empty(shape, named(dtype).numpy)
            if contents.readinto(array.reshape(-1).view(np.uint8).data) != array.nbytes:
                raise ValueError("a stored tensor is cut short")
            return array
        case ["tuple", parts]:
            return tuple(_decode(each, contents) for each in parts)
        case ["named_tuple", parts, module, name, fields]:
            return _named_tuple(module, name, tuple(fields))._make(_decode(each, contents) for each in parts)
        case ["bytes", text]:
            return base64.b64decode(text)
        case ["strings", shape, parts]:
            return np.array([_decode(each, contents) for each in parts], object).reshape(shape)
        case [kind, pairs]:
            return _DICTS[kind](_decode(pair, contents) for pair in pairs)
    return node


def to_bytes(element: Any) -> bytes:
    contents: list[bytes] = []
    text = json.dumps(_encode(element, contents), separators=(",", ":")).encode()
    return b"".join([len(text).to_bytes(8, "little"), text, *contents])


def from_bytes(data: bytes) -> Any:
    contents = io.BytesIO(data)
    return _decode(json.loads(contents.read(int.from_bytes(contents.read(8), "little"))), contents)


def pack(elements: Any) -> Tensor:
    """A sequence of elements as one tensor, which `gw.save` writes much sooner than thousands."""
    return with_tensors(np.frombuffer(to_bytes(tuple(elements)), np.uint8))


def unpack(packed: Tensor) -> list[Any]:
    return list(from_bytes(array_leaf(packed).tobytes()))
