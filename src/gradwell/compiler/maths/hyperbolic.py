"""The hyperbolic functions, their inverses, and the sigmoid."""

from math import nan

from gradwell.compiler.language import Number, fma, select, type_of
from gradwell.compiler.maths.exponential import (
    EXP_TAIL,
    LN2,
    exp_of_nonpositive,
    nearest_whole,
    power_of_two,
    scaled_exp,
)
from gradwell.compiler.maths.floats import as_float, copysign, format_of
from gradwell.compiler.maths.logarithm import log1p
from gradwell.compiler.maths.polynomials import odd_series, polynomial
from gradwell.compiler.maths.power import sqrt
from gradwell.compiler.types import float32, float64

# expm1(2 * r) / 2 = r + r**2 * P(r)
_DOUBLED_EXP_TAIL = {
    real: tuple(c * 2 ** (k + 1) for k, c in enumerate(tail)) for real, tail in EXP_TAIL.items()
}

# sinh(x) = x + x**3 * P(x**2), for |x| <= 1
_SINH_TAIL = {
    float32: (0.16666667, 0.0083333105, 0.00019842896, 2.7822132e-06),
    float64: (
        0.16666666666666669,
        0.008333333333332912,
        0.0001984126984159368,
        2.7557319106547383e-06,
        2.50521310551126e-08,
        1.6056652835190712e-10,
        7.776853356384404e-13,
    ),
}

_TANH_IS_ONE = 20.0
_LARGE = 2.0**60  # from here on asinh and acosh are log(2 * x), and before it x**2 is finite


def tanh(x: Number) -> Number:
    """`h / (h + 1)`, where `h = expm1(2 * x) / 2`. Within 2.7 ulp in float32, 2.6 in float64."""
    x = as_float(x)
    size = min(abs(x), _TANH_IS_ONE)
    n, exponent = nearest_whole(size, 2 / LN2, format_of(x).bias)
    # One part of log(2) is enough: where `n` is large, the result hardly depends on `r`.
    r = fma(n, -LN2 / 2, size)
    scale = power_of_two(exponent)
    h = fma(fma(r * r, polynomial(r, _DOUBLED_EXP_TAIL), r), scale, fma(scale, 0.5, -0.5))
    return copysign(h / (h + 1), x)


def sigmoid(x: Number) -> Number:
    """`1 / (1 + exp(-x))`. Within 2.5 ulp in float32, 2.3 in float64."""
    x = as_float(x)
    small = exp_of_nonpositive(-abs(x), subnormals=True)
    return select(x < 0, small, 1.0) / (1 + small)


def sinh(x: Number) -> Number:
    """Within 1.7 ulp in float32, 1.7 in float64."""
    x = as_float(x)
    half = scaled_exp(abs(x), -1)
    return copysign(select(abs(x) < 1, odd_series(x, x * x, _SINH_TAIL), half - 0.25 / half), x)


def cosh(x: Number) -> Number:
    """Within 1.7 ulp in float32, 1.5 in float64."""
    half = scaled_exp(abs(as_float(x)), -1)
    return half + 0.25 / half


def _log1p_or_large(size: Number, argument: Number) -> Number:
    large = size > _LARGE
    return log1p(select(large, size, argument)) + select(large, type_of(size)(LN2), 0.0)


def asinh(x: Number) -> Number:
    """Within 2.0 ulp in float32, 2.1 in float64."""
    x = as_float(x)
    return copysign(_log1p_or_large(abs(x), abs(x) + x * x / (1 + sqrt(fma(x, x, 1.0)))), x)


def acosh(x: Number) -> Number:
    """Within 2.5 ulp in float32, 2.2 in float64."""
    x = as_float(x)
    excess = select(x < 1, nan, x - 1)
    return _log1p_or_large(x, excess + sqrt(fma(excess, excess, 2 * excess)))


def atanh(x: Number) -> Number:
    """Within 2.1 ulp in float32, 2.0 in float64."""
    x = as_float(x)
    size = select(abs(x) > 1, nan, abs(x))
    return copysign(0.5 * log1p(fma(2 * size, size / (1 - size), 2 * size)), x)
