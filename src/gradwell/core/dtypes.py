"""Element types, and PyTorch's rules for mixing them."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gradwell.compiler import types

Scalar = bool | int | float


def _ml_dtypes() -> Any:
    """It can take longer to import than all of Gradwell, and only bfloat16 arrays need it."""
    return importlib.import_module("ml_dtypes")


class DType:
    """The type of a tensor's elements, such as `gw.float32`. There is one instance of each."""

    def __init__(self, name: str, element: types.Type | None = None) -> None:
        self.name = name
        self.element = element or types.SCALAR_TYPES[name]  # what kernels compute it, or its parts, in
        self.itemsize = 2 if name == "bfloat16" else np.dtype(name).itemsize
        self.is_half = self.itemsize < self.element.itemsize
        self.is_complex = self.itemsize > self.element.itemsize
        self.family = "half" if self.is_half else "complex" if self.is_complex else None  # see `emulation`
        self.is_differentiable = self.element.is_float
        self.is_floating_point = self.element.is_float and not self.is_complex
        self.is_signed = self.element.kind in ("int", "float")
        # bool, integer, float, complex
        self.category = 2 + self.is_complex if self.element.is_float else int(self.element.is_integer)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(_ml_dtypes().bfloat16 if self.name == "bfloat16" else self.name)

    def to_real(self) -> DType:
        """The dtype of a complex number's parts. Any other dtype is its own."""
        return DTYPES[repr(self.element)] if self.is_complex else self

    def to_complex(self) -> DType:
        """The smallest complex dtype that this one promotes to."""
        return complex128 if self.element is types.float64 else complex64

    def __repr__(self) -> str:
        return f"gradwell.{self.name}"

    def __reduce__(self) -> tuple[Callable[[str], DType], tuple[str]]:
        return named, (self.name,)


_NAMES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64")
DTYPES = {name: DType(name) for name in _NAMES}
boolean, uint8, int8, int16, int32, int64, float32, float64 = DTYPES.values()
float16, bfloat16 = DType("float16", types.float32), DType("bfloat16", types.float32)
complex64, complex128 = DType("complex64", types.float32), DType("complex128", types.float64)
DTYPES.update({each.name: each for each in (float16, bfloat16, complex64, complex128)})

COMPLEX_NUMBERS = (complex, np.complexfloating)

_default = float32
default_dtype_listeners: list[Callable[[], None]] = []


def named(name: str) -> DType:
    if name not in DTYPES:
        raise TypeError(f"Gradwell has no dtype for {name}. Convert it to one of {', '.join(DTYPES)}.")
    return DTYPES[name]


def as_dtype(dtype: Any) -> DType:
    """A `dtype=` argument, which may also be Python's `bool`, `int`, `float` or `complex`."""
    if isinstance(dtype, DType):
        return dtype
    if dtype is bool or dtype is int or dtype is float or dtype is complex:
        return {bool: boolean, int: int64, float: float64, complex: complex128}[dtype]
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
    if issubclass(kind, COMPLEX_NUMBERS):
        return _default.to_complex()
    raise TypeError(f"Expected a tensor or a number, but got {kind.__name__}.")


def promote_types(type1: DType, type2: DType) -> DType:
    """The smallest dtype that can stand for both."""
    lower, higher = (type1, type2) if type1.category <= type2.category else (type2, type1)
    if type1 is type2 or lower.category < 2 <= higher.category:
        return higher
    promoted = DTYPES[repr(types.promote(type1.element, type2.element))]
    return promoted.to_complex() if higher.is_complex else promoted


def can_cast(from_: DType, to: DType) -> bool:
    """Whether an in-place operation may store the one as the other: floats don't go into integers."""
    return from_.category <= to.category


class finfo:
    """The limits of a floating-point dtype."""

    def __init__(self, type: DType | None = None) -> None:
        dtype = as_dtype(type or _default).to_real()
        if not dtype.is_floating_point:
            raise TypeError(f"finfo needs a floating-point dtype, not {dtype}. Use iinfo for integers.")
        info = (_ml_dtypes() if dtype is bfloat16 else np).finfo(dtype.numpy)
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
