"""Logarithms. Each writes its argument as `(1 + f) * 2**e`, with `sqrt(1/2) <= 1 + f < sqrt(2)`."""

import math
from math import inf, nan

from gradwell.compiler.language import Number, fma, select, type_of
from gradwell.compiler.maths.exponential import LN2, LN2_PARTS
from gradwell.compiler.maths.extended import exact_product, exact_sum
from gradwell.compiler.maths.floats import as_float, split_exponent
from gradwell.compiler.maths.polynomials import polynomial
from gradwell.compiler.types import float32, float64

_SQRT_HALF = math.sqrt(0.5)

# log(1 + f) = f + f**2 * P(f)
_LOG_TAIL = {
    float32: (
        -0.4999999,
        0.33333948,
        -0.25001785,
        0.19962156,
        -0.16570027,
        0.14916784,
        -0.14309916,
        0.08740536,
    )
}

# log(1 + f) = 2 * s + s**3 * P(s**2), where s = f / (2 + f). The division saves a dozen terms in float64.
_LOG_RATIO_TAIL = {
    float64: (
        0.6666666666666734,
        0.3999999999941659,
        0.2857142874204959,
        0.2222219860191069,
        0.18183563058940772,
        0.1531407849797774,
        0.14795706316870536,
    )
}

# log(1 + f) = 2 * s + 2/3 * s**3 + s**5 * P(s**2)
_LONG_LOG_TAIL = {
    float64: (
        0.3999999999999998,
        0.2857142857144384,
        0.2222222221778967,
        0.18181818844011835,
        0.1538455842653812,
        0.1333626460191085,
        0.11675778133186154,
        0.11981778656457878,
    )
}

# Constants as a float64 and the rest.
_TWO_THIRDS = (2 / 3, 3.700743415417188e-17)
_LOG10_E = (0.4342944819032518, 1.098319650216765e-17)


def _reduce(x: Number) -> tuple[Number, Number]:
    mantissa, exponent = split_exponent(x, _SQRT_HALF)
    return mantissa - 1, exponent


def _tail_factors(f: Number) -> tuple[Number, Number]:
    """Two numbers whose product is `log(1 + f) - f`. They stay apart for the caller's `fma`."""
    if type_of(f) is float32:
        return f * f, polynomial(f, _LOG_TAIL)
    s = f / (2 + f)
    return s, fma(s * s, polynomial(s * s, _LOG_RATIO_TAIL), -f)


def _with_limits(x: Number, logarithm: Number) -> Number:
    """The logarithm of a positive finite `x`, extended to every float."""
    return select(x > 0, select(x < inf, logarithm, x), select(x == 0, type_of(x)(-inf), nan))


def log(x: Number) -> Number:
    """Within 1.3 ulp in float32, 1.5 in float64."""
    x = as_float(x)
    f, exponent = _reduce(x)
    a, b = _tail_factors(f)
    return _with_limits(x, fma(exponent, LN2, fma(a, b, f)))


def log1p(x: Number) -> Number:
    """Within 1.3 ulp in float32, 1.5 in float64."""
    x = as_float(x)
    total, lost = exact_sum(1.0, x)
    f, exponent = _reduce(total)
    a, b = _tail_factors(f)
    logarithm = fma(exponent, LN2, f + fma(a, b, lost / total))
    return select(x == 0, x, _with_limits(total, logarithm))


def log2(x: Number) -> Number:
    """Exact at powers of two. Within 1.9 ulp in float32, 1.4 in float64."""
    x = as_float(x)
    f, exponent = _reduce(x)
    a, b = _tail_factors(f)
    return _with_limits(x, exponent + (f + fma(f, 1 / LN2 - 1, a * b * (1 / LN2))))


def log10(x: Number) -> Number:
    """Exact at powers of ten. Within 0.6 ulp in float32, 0.6 in float64."""
    x = as_float(x)
    if type_of(x) is float32:
        return float32(log(float64(x)) * _LOG10_E[0])
    high, low = long_log(x)
    product, rest = exact_product(high, _LOG10_E[0])
    return _with_limits(x, product + fma(low, _LOG10_E[0], fma(high, _LOG10_E[1], rest)))


def long_log(x: Number) -> tuple[Number, Number]:
    """The logarithm of a float64 as a sum of two, good to about 64 bits: `pow` can lose 10 of them."""
    f, exponent = _reduce(x)
    divisor, divisor_low = exact_sum(2.0, f)
    s = f / divisor
    back, back_low = exact_product(s, divisor)
    s_low = (f - back - back_low - s * divisor_low) / divisor

    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(square, s)
    third, low = exact_product(cube, _TWO_THIRDS[0])
    low = fma(fma(square_low, s, cube_low), _TWO_THIRDS[0], fma(cube, _TWO_THIRDS[1], low))
    low = fma(2 * s_low, fma(square, 1 + square, 1.0), low)  # the series' slope is 2 / (1 - s**2)

    ln2_high, ln2_low = LN2_PARTS[float64]
    series, series_low = exact_sum(2 * s, third)
    high, high_low = exact_sum(exponent * ln2_high, series)
    low = fma(exponent, ln2_low, low + series_low + high_low)
    high, low = exact_sum(high, fma(cube * square, polynomial(square, _LONG_LOG_TAIL), low))
    return _with_limits(x, high), low
