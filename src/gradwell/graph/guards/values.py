"""Comparing and describing what is guarded whole: plain values by type and value, the rest by identity.

Nothing here runs a user's code, so it asks `type`, and never `isinstance`, which reads `__class__`.
"""

from __future__ import annotations

import datetime
import enum
import operator
import reprlib
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np

from gradwell.core.devices import Device
from gradwell.core.dtypes import DType
from gradwell.core.shapes import Size

MISSING: Any = object()  # what an absent attribute or an empty cell holds
FLOATS = (float, np.float64)

_BY_EQUALITY = frozenset({NoneType, bool, int, str, bytes, Fraction, Device, datetime.timedelta})
_BY_TEXT = frozenset({complex, range, Decimal, datetime.date, datetime.datetime})  # `==` says too little
_ATOMS = _BY_EQUALITY | _BY_TEXT | {float}
_TUPLES = (tuple, Size, frozenset)


def is_plain(value: Any, depth: int = 8) -> bool:
    """Whether a value can't change, and has nothing inside that can."""
    kind = type(value)
    if kind in _TUPLES:
        return depth > 0 and (are_atoms(value) or all(is_plain(each, depth - 1) for each in value))
    return kind in _ATOMS or issubclass(kind, np.generic | np.dtype | PurePath)


def are_atoms(values: Any) -> bool:
    return _ATOMS.issuperset(map(type, values))


def same(new: Any, old: Any) -> bool:
    """Whether no code could tell two values apart. 1, 1.0 and True differ, and so do 0.0 and -0.0."""
    kind = type(old)
    if new is old or type(new) is not kind:
        return new is old
    if kind is float:
        return new.hex() == old.hex()
    if kind in _TUPLES:
        return len(new) == len(old) and (all(map(operator.is_, new, old)) or all(map(same, new, old)))
    if kind in _BY_EQUALITY or issubclass(kind, np.dtype | PurePath):
        return new == old
    if issubclass(kind, np.generic):
        return new.dtype == old.dtype and new.tobytes() == old.tobytes()
    return kind in _BY_TEXT and repr(new) == repr(old)


def describe(value: Any) -> str:
    """A few words for a message."""
    kind = type(value)
    if value is MISSING:
        return "nothing"
    if kind is CodeType:
        return f"the code of `{value.co_name}` at line {value.co_firstlineno}"
    if kind in (FunctionType, BuiltinFunctionType, ModuleType, type):
        return f"`{value.__name__}`"
    if issubclass(kind, enum.Enum):
        return f"{kind.__name__}.{value._name_}"
    if kind is int and value.bit_length() > 128:  # Python refuses to print very long ones
        return f"an int of {value.bit_length()} bits"
    return reprlib.repr(value) if kind is DType or is_plain(value) else describe_type(kind)


def describe_type(kind: type) -> str:
    return f"{'an' if kind.__name__[0] in 'aeioAEIO' else 'a'} {kind.__name__}"
