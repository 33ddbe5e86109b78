"""Sine, cosine and tangent, for angles of any size."""

from gradwell.compiler.language import Number, bitcast, fma, select, type_of
from gradwell.compiler.maths.floats import as_float, bits_of
from gradwell.compiler.maths.polynomials import odd_series, polynomial
from gradwell.compiler.maths.quadrants import reduce_angle
from gradwell.compiler.types import float32, float64

# sin(r) = r + r**3 * P(r**2)
_SIN_TAIL = {
    float32: (-0.16666654, 0.008332095, -0.0001950554),
    float64: (
        -0.1666666666666663,
        0.008333333333321855,
        -0.00019841269829376097,
        2.7557313546136895e-06,
        -2.505073576192992e-08,
        1.5895521129025356e-10,
    ),
}

# cos(r) = 1 + r**2 * P(r**2)
_COS_TAIL = {
    float32: (-0.5, 0.04166664, -0.001388713, 2.441208e-05),
    float64: (
        -0.5,
        0.041666666666666595,
        -0.0013888888888873338,
        2.4801587288997478e-05,
        -2.7557314215296794e-07,
        2.0875705114479173e-09,
        -1.1358732738946887e-11,
    ),
}

# tan(r) = r + r**3 * P(r**2)
_TAN_TAIL = {
    float32: (0.33333355, 0.13332468, 0.054082677, 0.021162005, 0.011152945, -0.0003183905, 0.0045799306),
    float64: (
        0.33333333333332776,
        0.1333333333341476,
        0.05396825392661812,
        0.021869489609972752,
        0.008863219152543525,
        0.003592289173045365,
        0.0014547574376894338,
        0.00059506685624966,
        0.00022237384284517605,
        0.0001365373127881961,
        -2.640204446284955e-05,
        8.946631758935049e-05,
        -4.4883806337998186e-05,
        2.0864937106793577e-05,
    ),
}


def _flip_sign(x: Number, flips: Number) -> Number:
    """`-x` where the top bit of an integer is set, and otherwise `x`."""
    return bitcast(bits_of(x) ^ (flips & 2 ** (type_of(x).bits - 1)), type_of(x))


def _sine(r: Number, quadrant: Number) -> Number:
    """`sin(r + quadrant * pi/2)`."""
    square = r * r
    cosine = fma(square, polynomial(square, _COS_TAIL), 1.0)
    value = select(quadrant & 1, cosine, odd_series(r, square, _SIN_TAIL))
    return _flip_sign(value, quadrant << (type_of(r).bits - 2))


def sin(x: Number) -> Number:
    """Within 1.6 ulp in float32, 2.2 in float64."""
    x = as_float(x)
    r, quadrant = reduce_angle(abs(x))
    return _flip_sign(_sine(r, quadrant), bits_of(x))


def cos(x: Number) -> Number:
    """Within 1.6 ulp in float32, 2.3 in float64."""
    r, quadrant = reduce_angle(abs(as_float(x)))
    return _sine(r, quadrant + 1)


def tan(x: Number) -> Number:
    """Within 3.1 ulp in float32, 3.2 in float64."""
    x = as_float(x)
    r, quadrant = reduce_angle(abs(x))
    tangent = odd_series(r, r * r, _TAN_TAIL)
    return _flip_sign(select(quadrant & 1, -1 / tangent, tangent), bits_of(x))
