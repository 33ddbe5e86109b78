"""Functions of complex numbers in the kernel language. A number is a pair: its real and imaginary parts.

The branch cuts are those of Python's `cmath`, and the sign of a zero chooses the side.
"""

import math
from typing import TypeAlias

from gradwell.compiler import maths
from gradwell.compiler.language import Number, select

Pair: TypeAlias = tuple[Number, Number]


def choose(condition: Number, z: Pair, w: Pair) -> Pair:
    return select(condition, z[0], w[0]), select(condition, z[1], w[1])


def is_zero(z: Pair) -> Number:
    return (z[0] == 0) & (z[1] == 0)


def add(z: Pair, w: Pair) -> Pair:
    return z[0] + w[0], z[1] + w[1]


def scale(z: Pair, factor: Number) -> Pair:
    return z[0] * factor, z[1] * factor


def times_i(z: Pair) -> Pair:
    return -z[1], z[0]


def over_i(z: Pair) -> Pair:
    return z[1], -z[0]


def multiply(z: Pair, w: Pair) -> Pair:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def divide(z: Pair, w: Pair) -> Pair:
    """Smith's method: the divisor's smaller part is taken relative to its larger, so no square overflows."""
    is_flat = abs(w[0]) >= abs(w[1])
    (a, b), (c, d) = choose(is_flat, z, over_i(z)), choose(is_flat, w, over_i(w))
    ratio = select(d == 0, 0.0, d / c)
    size = c + d * ratio
    return (a + select(d == 0, 0.0, b * ratio)) / size, (b - select(d == 0, 0.0, a * ratio)) / size


def reciprocal(z: Pair) -> Pair:
    return divide(choose(False, z, (1.0, 0.0)), z)


def magnitude(z: Pair) -> Number:
    return maths.hypot(z[0], z[1])


def angle(z: Pair) -> Number:
    return maths.atan2(z[1], z[0])


def direction(z: Pair) -> Pair:
    size = select(is_zero(z), 1.0, magnitude(z))
    return z[0] / size, z[1] / size


def exp(z: Pair) -> Pair:
    size = maths.exp(z[0])
    return size * maths.cos(z[1]), select(z[1] == 0, z[1], size * maths.sin(z[1]))


def expm1(z: Pair) -> Pair:
    half_sine = maths.sin(z[1] / 2)
    return maths.expm1(z[0]) * maths.cos(z[1]) - 2 * half_sine * half_sine, exp(z)[1]


def log(z: Pair) -> Pair:
    return maths.log(magnitude(z)), angle(z)


def log1p(z: Pair) -> Pair:
    x, y = z
    far = log((1 + x, y))
    return select(abs(x) + abs(y) < 0.5, maths.log1p(x * (2 + x) + y * y) / 2, far[0]), far[1]


def power(z: Pair, w: Pair) -> Pair:
    general = choose(is_zero(z) & (w[0] > 0), (0.0, 0.0), exp(multiply(w, log(z))))
    return choose(is_zero(w), (1.0, 0.0), general)


def sqrt(z: Pair) -> Pair:
    x, y = z
    larger = maths.sqrt(abs(x) / 2 + magnitude(z) / 2)
    smaller = select(larger == 0, 0.0, select(abs(y) == math.inf, math.inf, abs(y) / (2 * larger)))
    return select(x >= 0, larger, smaller), maths.copysign(select(x >= 0, smaller, larger), y)


def sinh(z: Pair) -> Pair:
    x, y = z
    return maths.sinh(x) * maths.cos(y), select(y == 0, y, maths.cosh(x) * maths.sin(y))


def cosh(z: Pair) -> Pair:
    x, y = z
    return maths.cosh(x) * maths.cos(y), select(y == 0, y, maths.sinh(x) * maths.sin(y))


def tanh(z: Pair) -> Pair:
    real, slope, sech = maths.tanh(z[0]), maths.tan(z[1]), 1 / maths.cosh(z[0])
    size = 1 + (real * slope) * (real * slope)
    return real * (1 + slope * slope) / size, slope / size * sech * sech


def sigmoid(z: Pair) -> Pair:
    small = exp(choose(z[0] < 0, z, scale(z, -1)))
    return divide(choose(z[0] < 0, small, (1.0, 0.0)), (1 + small[0], small[1]))


# The inverses follow Kahan's "Branch Cuts for Complex Elementary Functions" (1987).


def asin(z: Pair) -> Pair:
    (a, b), (c, d) = sqrt((1 - z[0], -z[1])), sqrt((1 + z[0], z[1]))
    return maths.atan2(z[0], a * c - b * d), maths.asinh(a * d - b * c)


def acos(z: Pair) -> Pair:
    (a, b), (c, d) = sqrt((1 - z[0], -z[1])), sqrt((1 + z[0], z[1]))
    return 2 * maths.atan2(a, c), maths.asinh(c * b - d * a)


def acosh(z: Pair) -> Pair:
    (a, b), (c, d) = sqrt((z[0] - 1, z[1])), sqrt((z[0] + 1, z[1]))
    return maths.asinh(a * c + b * d), 2 * maths.atan2(b, c)


def atanh(z: Pair) -> Pair:
    return scale(add(log1p(z), scale(log1p(scale(z, -1)), -1)), 0.5)
