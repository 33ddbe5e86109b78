"""Rounding to whole numbers. The results are exact floats, and keep the sign of a zero."""

from gradwell.compiler.language import Number, instruction, select, target
from gradwell.compiler.maths.floats import as_float, copysign, format_of, isinf


def rounding_shift(x: Number) -> float:
    """Adding this rounds a small float to a whole number, and leaves that in the sum's lowest bits."""
    return 1.5 * 2.0 ** format_of(x).fraction_bits


def round(x: Number) -> Number:
    """The nearest whole number, or of two the even one."""
    if target().has_rounding:
        return instruction("round", x)
    x = as_float(x)
    whole = 2.0 ** format_of(x).fraction_bits  # from here on, floats have no fraction
    return select(abs(x) < whole, copysign(abs(x) + whole - whole, x), x)


def floor(x: Number) -> Number:
    if target().has_rounding:
        return instruction("floor", x)
    nearest = round(x)
    return select(nearest > x, nearest - 1, nearest)


def ceil(x: Number) -> Number:
    if target().has_rounding:
        return instruction("ceil", x)
    return -floor(-as_float(x))


def trunc(x: Number) -> Number:
    if target().has_rounding:
        return instruction("trunc", x)
    return copysign(floor(abs(as_float(x))), x)


def modf(x: Number) -> tuple[Number, Number]:
    """The fraction and the whole part, both with the sign of `x`."""
    whole = trunc(x)
    return copysign(select(isinf(x), 0.0, x - whole), x), whole
