"""The types of kernel values: scalars, vectors of scalars, and pointers to scalars."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Literal

import numpy as np

Kind = Literal["bool", "int", "uint", "float", "pointer"]


@dataclass(frozen=True, eq=False, repr=False)
class Type:
    """A type. There is one instance of each, so `is` compares them.

    Calling a type casts to it, in a kernel and in plain Python: `float32(i)`.
    """

    kind: Kind
    bits: int
    lanes: int
    pointee: Type | None

    def __repr__(self) -> str:
        if self.pointee is not None:
            return f"{self.pointee}*"
        name = "bool" if self.is_bool else f"{self.kind}{self.bits}"
        return f"{name}x{self.lanes}" if self.is_vector else name

    def __call__(self, value: Any) -> Any:
        return np.asarray(value).astype(repr(self))[()]

    @cached_property
    def is_bool(self) -> bool:
        return self.kind == "bool"

    @cached_property
    def is_integer(self) -> bool:
        return self.kind in ("int", "uint")

    @cached_property
    def is_float(self) -> bool:
        return self.kind == "float"

    @cached_property
    def is_vector(self) -> bool:
        return self.lanes > 1

    @cached_property
    def itemsize(self) -> int:
        """Bytes that one element takes in memory. A bool computes as a bit and is stored as a byte."""
        return max(1, self.bits // 8)

    @cached_property
    def scalar(self) -> Type:
        return self.with_lanes(1)

    @cached_property
    def pointer(self) -> Type:
        return _intern("pointer", 0, 1, self)

    @cached_property
    def lowest(self) -> float:
        """The value that no other is below: the identity of `max`."""
        if self.is_float:
            return float("-inf")
        return -(1 << self.bits - 1) if self.kind == "int" else 0

    @cached_property
    def highest(self) -> float:
        """The value that no other is above: the identity of `min`."""
        return float("inf") if self.is_float else self.lowest + (1 << self.bits) - 1

    def with_lanes(self, lanes: int) -> Type:
        return _intern(self.kind, self.bits, lanes, self.pointee)


@cache
def _intern(kind: Kind, bits: int, lanes: int, pointee: Type | None) -> Type:
    return Type(kind, bits, lanes, pointee)


def scalar_type(kind: Kind, bits: int) -> Type:
    return _intern(kind, bits, 1, None)


boolean = scalar_type("bool", 1)
int8, int16, int32, int64 = (scalar_type("int", bits) for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (scalar_type("uint", bits) for bits in (8, 16, 32, 64))
float32, float64 = (scalar_type("float", bits) for bits in (32, 64))

SCALAR_TYPES = {
    repr(each): each
    for each in (boolean, int8, int16, int32, int64, uint8, uint16, uint32, uint64, float32, float64)
}


@cache
def promote(a: Type, b: Type) -> Type:
    """The scalar type that holds both: float above integer above bool, then the wider."""
    a, b = a.scalar, b.scalar
    if a is b or b.is_bool:
        return a
    if a.is_bool:
        return b
    if a.kind == b.kind:
        return a if a.bits > b.bits else b
    if a.is_float or b.is_float:
        return a if a.is_float else b
    signed, unsigned = (a, b) if a.kind == "int" else (b, a)
    return scalar_type("int", min(64, max(signed.bits, 2 * unsigned.bits)))
