"""Remainders and floor division of floats."""

from math import inf, nan

from gradwell.compiler.language import Number, any_lane, bitcast, fma, select, target, type_of
from gradwell.compiler.maths.floats import as_floats, bits_of, copysign, format_of, split_exponent
from gradwell.compiler.maths.rounding import floor


def fmod(x: Number, y: Number) -> Number:
    """C's remainder, which has the sign of `x`. It is exact.

    This is long division with digits so short that subtracting a multiple of the divisor doesn't round.
    """
    x, y = as_floats(x, y)
    fraction_bits = format_of(x).fraction_bits
    digit_bits = fraction_bits - 2 if target().has_fma else fraction_bits // 2 - 3
    divisor = abs(y)
    mantissa, _ = split_exponent(divisor, 1.0)
    rest = select((abs(x) < inf) & (divisor > 0), abs(x), nan)
    while any_lane(rest >= divisor):
        shifted = max(divisor, _without_low_bits(rest, fraction_bits) * 2.0**-digit_bits * mantissa)
        left = _subtract_multiple(rest, floor(rest / shifted), shifted)
        rest = select(rest >= divisor, select(left < 0, left + shifted, left), rest)
    return copysign(rest, x)


def _without_low_bits(x: Number, count: int) -> Number:
    return bitcast(bits_of(x) >> count << count, type_of(x))


def _subtract_multiple(x: Number, digit: Number, divisor: Number) -> Number:
    if target().has_fma:
        return fma(-digit, divisor, x)
    high = _without_low_bits(divisor, format_of(x).fraction_bits // 2 + 1)
    return x - digit * high - digit * (divisor - high)


def _opposes(rest: Number, y: Number) -> Number:
    return (rest != 0) & ((rest < 0) != (y < 0))


def remainder(x: Number, y: Number) -> Number:
    """Python's `x % y`, bit for bit, which has the sign of `y`. It is NaN where `y` is zero."""
    rest = fmod(x, y)
    return copysign(select(_opposes(rest, y), rest + y, rest), y)


def floor_divide(x: Number, y: Number) -> Number:
    """Python's `x // y`, bit for bit. Where `y` is zero it is `x / y`, as in PyTorch."""
    x, y = as_floats(x, y)
    rest = fmod(x, y)
    # Flooring `x / y` would be wrong where that rounds up to a whole number, as 1 / 0.1 does.
    quotient = (x - rest) / y
    quotient = select(_opposes(rest, y), quotient - 1, quotient)
    whole = floor(quotient)
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    return select(y == 0, x / y, copysign(whole, x / y))
