"""Maths functions in the kernel language, for float32 and float64. None calls a C library.

Each works on scalars, in loops over lanes and on explicit vectors, so it chooses with `select`, and keeps
a rare slow path behind `any_lane`. A lane's result never depends on its neighbours. NaN, infinities, signed
zeros and subnormals behave as in C, and nothing raises.

An error in a docstring is the largest that was measured, with and without fused multiply-add, rounded up
to a tenth of a unit in the last place (ulp). It comes from samples and is no proof.
`tests/compiler/test_maths.py` reads it, and holds each function to it.
"""

import builtins
import math
from collections.abc import Callable
from typing import Any

from gradwell.compiler.language import Number
from gradwell.compiler.maths.division import floor_divide, fmod, remainder
from gradwell.compiler.maths.error_function import erf, erfc, erfinv
from gradwell.compiler.maths.exponential import exp, exp2, exp_of_nonpositive, expm1
from gradwell.compiler.maths.floats import copysign, isfinite, isinf, isnan
from gradwell.compiler.maths.hyperbolic import acosh, asinh, atanh, cosh, sigmoid, sinh, tanh
from gradwell.compiler.maths.inverse_trigonometric import acos, asin, atan, atan2
from gradwell.compiler.maths.logarithm import log, log1p, log2, log10
from gradwell.compiler.maths.power import cbrt, hypot, integer_pow, pow, sqrt
from gradwell.compiler.maths.rounding import ceil, floor, modf, round, trunc
from gradwell.compiler.maths.trigonometric import cos, sin, tan

__all__ = [
    "MATH_MODULE", "ROUNDING", "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cbrt", "ceil",
    "copysign", "cos", "cosh", "erf", "erfc", "erfinv", "exp", "exp2", "exp_of_nonpositive", "expm1", "floor",
    "floor_divide", "fmod", "hypot", "integer_pow", "isfinite", "isinf", "isnan", "log", "log1p", "log2",
    "log10", "modf", "pow", "remainder", "round", "sigmoid", "sin", "sinh", "sqrt", "tan", "tanh", "trunc",
]  # fmt: skip


def _log_to_base(x: Number, base: Number | None = None) -> Number:
    return log(x) if base is None else log(x) / log(base)


def _length(*coordinates: Number) -> Number:
    length = abs(coordinates[0])
    for coordinate in coordinates[1:]:
        length = hypot(length, coordinate)
    return length


def _fabs(x: Number) -> Number:
    return abs(x)


def _degrees(x: Number) -> Number:
    return x * (180 / math.pi)


def _radians(x: Number) -> Number:
    return x * (math.pi / 180)


# `math.remainder` isn't among these: it rounds its quotient to the nearest, where `remainder` floors it.
_SAME_AS_IN_MATH: tuple[Callable[..., Number], ...] = (
    *(acos, acosh, asin, asinh, atan, atan2, atanh, cbrt, copysign, cos, cosh, erf, erfc, exp, exp2, expm1),
    *(fmod, isfinite, isinf, isnan, log1p, log2, log10, modf, pow, sin, sinh, sqrt, tan, tanh),
)

# What a call of Python's `math` module becomes, and the functions that round a float to an integer.
MATH_MODULE: dict[Any, Callable[..., Number]] = {
    **{getattr(math, function.__name__): function for function in _SAME_AS_IN_MATH},
    math.log: _log_to_base,
    math.hypot: _length,
    math.fabs: _fabs,
    math.degrees: _degrees,
    math.radians: _radians,
}
ROUNDING: dict[Any, Callable[..., Number]] = {
    math.floor: floor,
    math.ceil: ceil,
    math.trunc: trunc,
    builtins.round: round,
}
