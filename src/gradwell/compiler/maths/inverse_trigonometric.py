"""Arcsine, arccosine and arctangent."""

from math import inf

from gradwell.compiler.language import Number, fma, maximum, minimum, select, type_of
from gradwell.compiler.maths.floats import as_float, as_floats, copysign, is_signed
from gradwell.compiler.maths.polynomials import odd_series
from gradwell.compiler.maths.power import sqrt
from gradwell.compiler.maths.quadrants import HALF_PI
from gradwell.compiler.types import float32, float64

# asin(x) = x + x**3 * P(x**2), for |x| <= 1/2
_ASIN_TAIL = {
    float32: (0.16666752, 0.074953094, 0.04546915, 0.024184778, 0.042158306),
    float64: (
        0.16666666666665408,
        0.07500000000337101,
        0.0446428568282719,
        0.030381959138892665,
        0.02237175801109391,
        0.017359705278555515,
        0.013885230990121216,
        0.012169237736433431,
        0.006527874141279136,
        0.019528515391861064,
        -0.016224610620845792,
        0.03191249499725998,
    ),
}

# atan(x) = x + x**3 * P(x**2), for |x| <= 1
_ATAN_TAIL = {
    float32: (
        -0.33333153,
        0.19993769,
        -0.14211024,
        0.10665893,
        -0.075519934,
        0.043209426,
        -0.01636652,
        0.0029203598,
    ),
    float64: (
        -0.33333333333333065,
        0.19999999999951076,
        -0.14285714282556758,
        0.11111111006560385,
        -0.09090906995691153,
        0.07692279762317664,
        -0.06666403481022397,
        0.05880524632632006,
        -0.052535052832517644,
        0.047222796801402796,
        -0.042190729944234985,
        0.03663984820593595,
        -0.029900718887404247,
        0.02198113490131178,
        -0.013897171729778618,
        0.007194175007960009,
        -0.0028837523016543307,
        0.0008309201938765162,
        -0.00015207584645057277,
        1.321674042407064e-05,
    ),
}


def _add_right_angles(count: Number, angle: Number) -> Number:
    """`count * pi/2 + angle`, for a count of 0, 1 or 2."""
    high, low = HALF_PI[type_of(angle)]
    return fma(count, high, fma(count, low, angle))


def _small_arcsine(x: Number) -> tuple[Number, Number]:
    """Whether `|x| > 1/2`; and `acos(|x|)` if so, otherwise `asin(|x|)`."""
    steep = abs(x) > 0.5
    # acos(x) = 2 * asin(sqrt((1 - x) / 2))
    square = select(steep, fma(abs(x), -0.5, 0.5), x * x)
    return steep, odd_series(select(steep, 2 * sqrt(square), abs(x)), square, _ASIN_TAIL)


def asin(x: Number) -> Number:
    """Within 2.5 ulp in float32, 2.3 in float64."""
    x = as_float(x)
    steep, angle = _small_arcsine(x)
    return copysign(select(steep, _add_right_angles(1.0, -angle), angle), x)


def acos(x: Number) -> Number:
    """Within 1.2 ulp in float32, 1.2 in float64."""
    x = as_float(x)
    steep, angle = _small_arcsine(x)
    count = select(steep, select(x < 0, 2.0, type_of(x)(0)), 1.0)
    return _add_right_angles(count, copysign(angle, select(steep, x, -x)))


def atan(x: Number) -> Number:
    """Within 1.7 ulp in float32, 1.6 in float64."""
    x = as_float(x)
    steep = abs(x) > 1
    slope = select(steep, 1 / abs(x), abs(x))
    angle = odd_series(slope, slope * slope, _ATAN_TAIL)
    return copysign(select(steep, _add_right_angles(1.0, -angle), angle), x)


def atan2(y: Number, x: Number) -> Number:
    """The angle of the point `(x, y)`, with the special values of C's `atan2`.

    Within 1.6 ulp in float32, 1.6 in float64.
    """
    y, x = as_floats(y, x)
    smaller, larger = minimum(abs(x), abs(y)), maximum(abs(x), abs(y))
    slope = select(larger == 0, 0.0, select(smaller == inf, 1.0, smaller / larger))
    angle = odd_series(slope, slope * slope, _ATAN_TAIL)
    steep, leftwards = abs(y) > abs(x), is_signed(x)
    count = select(steep, 1.0, select(leftwards, 2.0, type_of(x)(0)))
    return copysign(_add_right_angles(count, select(steep != leftwards, -angle, angle)), y)
