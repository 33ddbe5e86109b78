"""The two floating-point formats, and what can be read from a float's bits."""

from math import inf
from typing import NamedTuple

from gradwell.compiler.language import Number, bitcast, instruction, select, type_of
from gradwell.compiler.types import Type, float32, float64, int32, uint32, uint64


class Format(NamedTuple):
    unsigned: Type  # the integer of the same width
    fraction_bits: int
    bias: int
    smallest_normal: float


_FORMATS = {float32: Format(uint32, 23, 127, 2.0**-126), float64: Format(uint64, 52, 1023, 2.0**-1022)}


def format_of(x: Number) -> Format:
    return _FORMATS[type_of(x)]


def as_float(x: Number) -> Number:
    """A typed float: arithmetic on a Python number would be folded in float64, whatever it stands for."""
    return select(True, x, 0.0)


def alike(x: Number, y: Number) -> tuple[Number, Number]:
    """Both operands with one type and one number of lanes."""
    return select(True, x, y), select(False, x, y)


def as_floats(x: Number, y: Number) -> tuple[Number, Number]:
    x, y = alike(x, y)
    return as_float(x), as_float(y)


def bits_of(x: Number) -> Number:
    return bitcast(x, format_of(x).unsigned)


def is_signed(x: Number) -> Number:
    """Whether the sign bit is set, as it is in -0.0."""
    return bits_of(x) >> (type_of(x).bits - 1) != 0


def split_exponent(x: Number, lowest: float) -> tuple[Number, Number]:
    """Floats `m` and `e` with `x = m * 2**e` and `lowest <= m < 2 * lowest`, for a positive finite `x`.

    `lowest` is above 0.5 and at most 1.
    """
    real, (_, fraction_bits, bias, smallest_normal) = type_of(x), format_of(x)
    subnormal = x < smallest_normal
    # The addition carries into the exponent just where `m` would otherwise reach `2 * lowest`.
    carry = int((1 - lowest) * 2 ** (fraction_bits + 1))
    bits = bits_of(select(subnormal, x * 2.0**fraction_bits, x)) + carry
    mantissa = bitcast((bits & (2**fraction_bits - 1)) + ((bias << fraction_bits) - carry), real)
    return mantissa, real(int32(bits >> fraction_bits)) - select(subnormal, real(bias + fraction_bits), bias)


def copysign(magnitude: Number, sign: Number) -> Number:
    return instruction("copysign", magnitude, sign)


def isnan(x: Number) -> Number:
    return x != x


def isinf(x: Number) -> Number:
    return abs(x) == inf


def isfinite(x: Number) -> Number:
    return abs(x) < inf
