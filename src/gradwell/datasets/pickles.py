"""Reads a pickle of plain values and NumPy arrays of integers, and runs nothing that it names."""

from __future__ import annotations

import io
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gradwell.data.readers.files import DataFileError


class _Pending:
    """An array or a dtype, which a pickle first makes and then gives its state."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _array(data: Any, dtype: _Pending, shape: Any = (), order: Any = "C") -> np.ndarray:
    code, byte_order = _plain(dtype.arguments[0]), _plain(dtype.state[1])
    if code[0] not in "iu":
        raise ValueError(f"it holds an array of {code!r}, not of integers")
    return np.frombuffer(data, byte_order + code).reshape(shape, order=order)


def _plain(value: Any) -> Any:
    if isinstance(value, _Pending):
        _, shape, dtype, is_transposed, data = value.state
        return _array(data, dtype, shape, "F" if is_transposed else "C")
    if isinstance(value, list):
        return [_plain(each) for each in value]
    return value.decode() if isinstance(value, bytes) else value


_STAND_INS: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda text, _: text.encode("latin-1"),
    "numpy.dtype": _Pending,
    "numpy.ndarray": _Pending,
    "numpy.core.multiarray._reconstruct": _Pending,
    "numpy.core.multiarray.scalar": lambda dtype, data: _array(data, dtype).item(),
    "numpy.core.numeric._frombuffer": _array,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        stand_in = _STAND_INS.get(f"{module.replace('._core', '.core')}.{name}")
        if stand_in is None:
            raise ValueError(f"it asks to run {module}.{name}")
        return partial(stand_in)  # the file can set attributes on what it gets


def load_dict(contents: bytes, place: object, *keys: str) -> list[Any]:
    """The values that a pickled dict has under these keys. Python 2's strings become text."""
    try:
        found = {
            _plain(key): each
            for key, each in _Unpickler(io.BytesIO(contents), encoding="bytes").load().items()
        }
        if missing := [key for key in keys if key not in found]:
            raise ValueError(f"it has no entry {missing[0]!r}")
        return [_plain(found[key]) for key in keys]
    except Exception as error:  # a damaged pickle can raise anything
        raise DataFileError(f"{place} is damaged, or isn't one of CIFAR's Python files: {error}.") from None
