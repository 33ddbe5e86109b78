"""Powers and roots."""

from math import inf, nan

from gradwell.compiler.language import Number, any_lane, fma, instruction, select, type_of
from gradwell.compiler.maths.exponential import exp, exp_of_sum
from gradwell.compiler.maths.extended import exact_product
from gradwell.compiler.maths.floats import alike, as_float, as_floats, copysign, isinf
from gradwell.compiler.maths.logarithm import log, long_log
from gradwell.compiler.maths.rounding import round
from gradwell.compiler.types import float32, float64

# With this exponent every base but 1 gives 0 or infinity, and its product with a logarithm is still finite.
_SATURATING_EXPONENT = 2.0**80
_THIRD = (1 / 3, 1.850371707708594e-17)  # a float64 and the rest


def sqrt(x: Number) -> Number:
    """Correctly rounded."""
    return instruction("sqrt", x)


def _power_of_magnitude(x: Number, y: Number, y_low: float | None = None) -> Number:
    """`exp(y * log(|x|))`, with the exponent in more than the precision of `x`."""
    if type_of(x) is float32:
        return float32(exp(float64(y) * log(float64(abs(x)))))
    high, low = long_log(abs(x))
    product, rest = exact_product(high, y)
    if y_low is not None:
        rest = fma(high, y_low, rest)
    return exp_of_sum(product, fma(low, y, rest))


def pow(x: Number, y: Number) -> Number:
    """`x**y`, with the special values of C's `pow`. Within 0.6 ulp in float32, 1.1 in float64."""
    x, y = as_floats(x, y)
    magnitude = _power_of_magnitude(x, min(max(y, -_SATURATING_EXPONENT), _SATURATING_EXPONENT))
    is_whole = round(y) == y
    is_odd = is_whole & (2 * round(0.5 * y) != y)
    power = select(is_odd, copysign(magnitude, x), magnitude)
    power = select((x < 0) & (x > -inf) & ~is_whole, nan, power)
    return select((x == 1) | (y == 0), 1.0, power)


def cbrt(x: Number) -> Number:
    """Within 0.6 ulp in float32, 0.7 in float64."""
    x = as_float(x)
    return copysign(_power_of_magnitude(x, _THIRD[0], _THIRD[1]), x)


def integer_pow(base: Number, exponent: Number) -> Number:
    """An integer power, which wraps around. A negative exponent gives 0 unless the base is 1 or -1."""
    base, exponent = alike(base, exponent)
    power = select((exponent < 0) & (abs(base) != 1), 0, type_of(base)(1))
    exponent = select(exponent < 0, exponent & 1, exponent)
    while any_lane(exponent != 0):
        power = select(exponent & 1, power * base, power)
        base, exponent = base * base, exponent >> 1
    return power


def hypot(x: Number, y: Number) -> Number:
    """`sqrt(x**2 + y**2)` without overflow or underflow on the way.

    Within 0.6 ulp in float32, 1.2 in float64.
    """
    x, y = as_floats(x, y)
    if type_of(x) is float32:
        length = float32(sqrt(fma(float64(x), x, float64(y) * y)))
    else:
        larger = max(abs(x), abs(y))
        scale = select(larger > 2.0**500, 2.0**-600, select(larger < 2.0**-400, 2.0**600, float64(1)))
        length = sqrt(fma(x * scale, x * scale, (y * scale) ** 2)) / scale
    return select(isinf(x) | isinf(y), inf, length)
