"""The modified Bessel functions of the first kind, of orders 0 and 1, computed in float64.

Up to `_SWITCH` they are their power series, whose terms are all positive. Beyond it they are their
asymptotic series, whose terms fall below float64's rounding before they start to grow.
"""

import math

from gradwell.compiler.language import Number, select, type_of
from gradwell.compiler.maths.exponential import exp
from gradwell.compiler.maths.floats import as_float, copysign
from gradwell.compiler.maths.polynomials import horner
from gradwell.compiler.maths.power import sqrt
from gradwell.compiler.types import float64

_SWITCH = 20.0
_POWER_SERIES = tuple(
    tuple(1 / (math.factorial(k) * math.factorial(k + order)) for k in range(36)) for order in (0, 1)
)
_ASYMPTOTIC_SERIES = tuple(
    tuple(math.prod(((2 * j + 1) ** 2 - 4 * order) / (8 * j + 8) for j in range(k)) * 1.0 for k in range(22))
    for order in (0, 1)
)


def modified_bessel(x: Number, order: int, scaled: bool) -> Number:
    """I of this order at `x`; with `scaled`, times `exp(-abs(x))`."""
    x = as_float(x)
    w = abs(float64(x))
    near = horner(0.25 * w * w, _POWER_SERIES[order]) * (0.5 * w if order else 1.0)
    far = horner(1 / w, _ASYMPTOTIC_SERIES[order]) / sqrt(2 * math.pi * w)
    if scaled:
        value = select(w <= _SWITCH, near * exp(-w), far)
    else:
        value = select(w <= _SWITCH, near, far * exp(w))
    return copysign(type_of(x)(value), x) if order else type_of(x)(value)
