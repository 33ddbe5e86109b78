"""The gamma function's logarithm, its derivatives, Hurwitz's zeta and the incomplete gamma functions.

All compute in float64. The first four move their argument up past `_SHIFT` by a recurrence, and sum an
asymptotic series there. So near a root their error is absolute, about 1e-14, and not relative.
"""

import math
from math import inf, nan, pi

from gradwell.compiler.language import Number, select, type_of, unroll
from gradwell.compiler.maths.error_function import erfc
from gradwell.compiler.maths.exponential import exp
from gradwell.compiler.maths.floats import as_float, as_floats, copysign
from gradwell.compiler.maths.logarithm import log, log1p
from gradwell.compiler.maths.polynomials import horner
from gradwell.compiler.maths.power import sqrt
from gradwell.compiler.maths.rounding import floor, round
from gradwell.compiler.maths.trigonometric import sin, tan
from gradwell.compiler.types import float64

_SHIFT = 10
# The Bernoulli numbers B2, B4 and so on, and each series' coefficients from them.
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)
_STIRLING = tuple(b / (2 * k * (2 * k - 1)) for k, b in enumerate(_BERNOULLI, 1))
_DIGAMMA = tuple(b / (2 * k) for k, b in enumerate(_BERNOULLI, 1))
_EULER_MACLAURIN = tuple(b / math.factorial(2 * k) for k, b in enumerate(_BERNOULLI, 1))
_LOG_ROOT_TWO_PI = 0.5 * math.log(2 * pi)

# Above this shape, the incomplete functions' series would take over a thousand terms.
_LARGE_SHAPE = 1e4
_MOST_TERMS = 2000
# The first two coefficients of Temme's uniform expansion, as series in its variable eta (DLMF 8.12).
_TEMME = ((-1 / 3, 1 / 12, -2 / 135, 1 / 864, 1 / 2835, -139 / 777600), (-1 / 540, -1 / 288, 1 / 378))


def _angle(x: Number) -> Number:
    """`pi * x`, less a whole multiple of pi that is taken away exactly."""
    return pi * (x - round(x))


def lgamma(x: Number) -> Number:
    """`log(abs(gamma(x)))`."""
    x = as_float(x)
    w = abs(float64(x))
    is_small = w < _SHIFT
    rising = w + 1
    for k in unroll(2, _SHIFT):
        rising *= w + k
    z = select(is_small, w + _SHIFT, w)
    step = 1 / z
    stirling = (z - 0.5) * (log(z) - 1) + (_LOG_ROOT_TWO_PI - 0.5) + step * horner(step * step, _STIRLING)
    factor = select(is_small, w * rising, 1.0)
    if x < 0:
        stirling, factor = -stirling, abs(sin(_angle(w))) / (pi * select(is_small, rising, step))
    return type_of(x)(select((x == 1) | (x == 2), 0.0, select(w == inf, inf, stirling - log(factor))))


def digamma(x: Number) -> Number:
    """The derivative of `lgamma`. It is NaN at the negative integers."""
    x = as_float(x)
    w = select(x < 0, 1 - float64(x), float64(x))
    z = w + _SHIFT
    step = 1 / z
    total = log(z) - step * (0.5 + step * horner(step * step, _DIGAMMA))
    for k in unroll(_SHIFT):
        total -= 1 / (w + (_SHIFT - 1 - k))
    if x < 0:
        total = select(x == round(x), nan, total - pi / tan(_angle(float64(x))))
    return type_of(x)(select(x == 0, copysign(float64(inf), -float64(x)), total))


def trigamma(x: Number) -> Number:
    """The derivative of `digamma`."""
    x = as_float(x)
    w = select(x < 0, 1 - float64(x), float64(x))
    step = 1 / (w + _SHIFT)
    total = step * (1 + step * (0.5 + step * horner(step * step, _BERNOULLI)))
    for k in unroll(_SHIFT):
        total += 1 / ((w + k) * (w + k))
    if x < 0:
        ratio = pi / sin(_angle(float64(x)))
        total = ratio * ratio - total
    return type_of(x)(total)


def _zeta_of_positive(s: Number, q: Number) -> Number:
    total, last = type_of(q)(0), type_of(q)(0)
    for k in range(_SHIFT + 1):
        total += last
        last = exp(-s * log(q + k))
    z = q + _SHIFT
    tail, term = z / (s - 1) + 0.5, s / z
    for k in unroll(len(_EULER_MACLAURIN)):
        tail += _EULER_MACLAURIN[k] * term
        term *= (s + (2 * k + 1)) * (s + (2 * k + 2)) / (z * z)
    return total + select(last == 0, 0.0, last * tail)


def zeta(s: Number, q: Number) -> Number:
    """The sum of `(q + k) ** -s` over all k from 0. A negative `q` needs a whole `s`."""
    s, q = as_floats(s, q)
    power, start = min(float64(s), 1e300), float64(q)  # finite, so that a base of 1 gives 1
    part = start - floor(start)
    total = _zeta_of_positive(power, select(q > 0, start, part))
    if q < 0:  # the terms with a negative base are the difference of two more sums
        mirrored = _zeta_of_positive(power, 1 - part) - _zeta_of_positive(power, 1 - start)
        total += select(2 * round(0.5 * s) == s, mirrored, -mirrored)
        total = select(round(s) == s, total, nan)
    total = select((q <= 0) & (round(q) == q), inf, total)
    return type_of(s)(select(s == 1, inf, select(s < 1, nan, total)))


def _lower_series(a: Number, x: Number) -> Number:
    term = total = 1 / a
    k = type_of(a)(1)
    while term > 1e-17 * total and k < _MOST_TERMS:
        term *= x / (a + k)
        total += term
        k += 1
    return total


def _upper_fraction(a: Number, x: Number) -> Number:
    """Legendre's continued fraction, evaluated forwards as a sum of differences (Steed's method)."""
    base = x + 1 - a
    ratio = change = total = 1 / base
    k = type_of(a)(1)
    while abs(change) > 1e-17 * total and k < _MOST_TERMS:
        base += 2
        numerator = k * (a - k) * ratio
        ratio = 1 / (base + numerator)
        change *= -numerator * ratio
        total += change
        k += 1
    return total


def _smaller_tail(a: Number, x: Number, is_upper: Number) -> Number:
    tail = type_of(a)(0)
    if a > _LARGE_SHAPE:
        excess = (x - a) / a
        half_square = max(excess - log1p(excess), 0.0)
        eta = copysign(min(sqrt(2 * half_square), 1.0), excess)
        rest = (
            exp(-a * half_square) / sqrt(2 * pi * a) * (horner(eta, _TEMME[0]) + horner(eta, _TEMME[1]) / a)
        )
        tail = 0.5 * erfc(sqrt(a * half_square)) + select(is_upper, rest, -rest)
    else:
        if is_upper:
            tail = _upper_fraction(a, x)
        else:
            tail = _lower_series(a, x)
        tail *= exp(a * log(x) - x - lgamma(a))
    return tail


def incomplete_gamma(a: Number, x: Number, upper: bool) -> Number:
    """The share of the gamma integral of shape `a` that lies below `x`, or with `upper` above it."""
    a, x = as_floats(a, x)
    shape, point = float64(a), float64(x)
    is_upper = point >= select(shape > _LARGE_SHAPE, shape, shape + 1)
    is_all_below, is_all_above = (a == 0) | (x == inf), (x == 0) | (a == inf)
    tail = _smaller_tail(shape, point, is_upper)
    share = select(is_upper == upper, tail, 1 - tail)
    share = select(is_all_below, 1.0 - upper, select(is_all_above, 0.0 + upper, share))
    is_defined = (a >= 0) & (x >= 0) & ~(is_all_below & is_all_above)
    return type_of(a)(select(is_defined, share, nan))
