"""Element types, and PyTorch's rules for mixing them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from gradwell.compiler import types

Scalar = bool | int | float


class DType:
    """The type of a tensor's elements, such as `gw.float32`. There is one instance of each."""

    def __init__(self, element: types.Type) -> None:
        self.element = element  # as kernels know it
        self.name = repr(element)
        self.numpy: np.dtype[Any] = np.dtype(self.name)
        self.itemsize = element.itemsize
        self.is_floating_point = element.is_float
        self.is_signed = element.kind in ("int", "float")
        self.is_complex = False
        self.category = 2 if element.is_float else int(element.is_integer)  # bool, integer, float

    def __repr__(self) -> str:
        return f"gradwell.{self.name}"

    def __reduce__(self) -> tuple[Callable[[str], DType], tuple[str]]:
        return named, (self.name,)


_NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
DTYPES = {name: DType(types.SCALAR_TYPES[name]) for name in _NAMES}
boolean, uint8, int8, int16, int32, int64, float32, float64 = DTYPES.values()

_default = float32
default_dtype_listeners: list[Callable[[], None]] = []


def named(name: str) -> DType:
    if name not in DTYPES:
        raise TypeError(f"Gradwell has no dtype for {name}. Convert it to one of {', '.join(DTYPES)}.")
    return DTYPES[name]


def as_dtype(dtype: Any) -> DType:
    """A `dtype=` argument, which may also be Python's `bool`, `int` or `float`."""
    if isinstance(dtype, DType):
        return dtype
    if dtype is bool or dtype is int or dtype is float:
        return {bool: boolean, int: int64, float: float64}[dtype]
    raise TypeError(f"dtype must be one of Gradwell's, such as gw.float32, and not {dtype!r}.")


def get_default_dtype() -> DType:
    """The dtype that Python floats become, and that factories and layers use unless told otherwise."""
    return _default


def set_default_dtype(d: DType) -> None:
    """Change what `get_default_dtype` gives, for all threads."""
    global _default
    if not as_dtype(d).is_floating_point:
        raise TypeError(f"The default dtype must be floating-point, and {d} isn't.")
    _default = as_dtype(d)
    for listener in default_dtype_listeners:
        listener()


def dtype_of_number(kind: type) -> DType:
    """The dtype that a Python or NumPy number of this class stands for."""
    kind = getattr(kind, "stands_for", kind)  # a symbolic number's
    if issubclass(kind, bool | np.bool_):
        return boolean
    if issubclass(kind, int | np.integer):
        return int64
    if issubclass(kind, float | np.floating):
        return _default
    if issubclass(kind, complex | np.complexfloating):
        raise NotImplementedError("Complex numbers aren't supported.")
    raise TypeError(f"Expected a tensor or a number, but got {kind.__name__}.")


def promote_types(type1: DType, type2: DType) -> DType:
    """The smallest dtype that can stand for both."""
    return DTYPES[repr(types.promote(type1.element, type2.element))]


def can_cast(from_: DType, to: DType) -> bool:
    """Whether an in-place operation may store the one as the other: floats don't go into integers."""
    return from_.category <= to.category


class finfo:
    """The limits of a floating-point dtype."""

    def __init__(self, type: DType | None = None) -> None:
        dtype = as_dtype(type or _default)
        if not dtype.is_floating_point:
            raise TypeError(f"finfo needs a floating-point dtype, not {dtype}. Use iinfo for integers.")
        info = np.finfo(dtype.numpy)
        self.dtype, self.bits = dtype.name, info.bits
        self.eps, self.min, self.max = float(info.eps), float(info.min), float(info.max)
        self.tiny = self.smallest_normal = float(info.tiny)
        self.resolution = 10.0**-info.precision


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: DType) -> None:
        element = as_dtype(type).element
        if not element.is_integer:
            raise TypeError(f"iinfo needs an integer dtype, not {type}. Use finfo for floats.")
        self.dtype, self.bits = repr(element), element.bits
        self.min, self.max = int(element.lowest), int(element.highest)
