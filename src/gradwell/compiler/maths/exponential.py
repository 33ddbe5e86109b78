"""Exponentials.

Each writes its argument as `n * log(2) + r`, with `n` whole and `|r| <= log(2) / 2`. A polynomial gives
`exp(r)`, and `2**n` is made by shifting `n` into a float's exponent. Arguments are clamped with `min` and
`max`, which keep a NaN that comes first.
"""

import math

from gradwell.compiler.language import Number, bitcast, fma, select, type_of
from gradwell.compiler.maths.extended import exact_sum
from gradwell.compiler.maths.floats import as_float, bits_of, format_of
from gradwell.compiler.maths.polynomials import horner, polynomial
from gradwell.compiler.maths.rounding import rounding_shift
from gradwell.compiler.types import float32, float64

LN2 = math.log(2)
# log(2) as a sum. The first part is so short that its product with any exponent is exact.
LN2_PARTS = {float32: (0.69314575, 1.4286068e-06), float64: (0.6931471805598903, 5.497923018708371e-14)}

# exp(r) = 1 + r + r**2 * P(r)
EXP_TAIL = {
    float32: (0.49999994, 0.16666521, 0.041668266, 0.008368676, 0.0013820744),
    float64: (
        0.5000000000000011,
        0.1666666666666646,
        0.04166666666652852,
        0.008333333333472779,
        0.001388888894381258,
        0.00019841269542071027,
        2.480149302989499e-05,
        2.7557561301553313e-06,
        2.7630251503354496e-07,
        2.5006551019464535e-08,
    ),
}

# 2**r = 1 + r * P(r), for |r| <= 1/2
_EXP2_TAIL = {
    float32: (0.6931472, 0.24022648, 0.055503596, 0.009618499, 0.001339097, 0.00015329309),
    float64: (
        0.6931471805599453,
        0.24022650695910108,
        0.05550410866482172,
        0.009618129107601599,
        0.0013333558146546532,
        0.00015403530449045093,
        1.525273363367191e-05,
        1.3215438831376835e-06,
        1.0178160190067315e-07,
        7.07323379353652e-09,
        4.438839720239014e-10,
    ),
}


def nearest_whole(x: Number, factor: float, offset: int) -> tuple[Number, Number]:
    """`n = round(x * factor)`, and an integer whose low bits are those of `n + offset`."""
    shift = rounding_shift(x) + offset
    shifted = fma(x, factor, shift)
    return shifted - shift, bits_of(shifted)


def power_of_two(exponent_field: Number) -> Number:
    """The float with these low bits as its biased exponent, and no fraction. A field of 0 gives 0.0."""
    real = float32 if type_of(exponent_field).bits == 32 else float64
    return bitcast(exponent_field << format_of(real(0)).fraction_bits, real)


def _scale(x: Number, exponent_fields: Number) -> Number:
    """`x * 2**n`, given `n + 2 * bias`. Two factors reach both the subnormals and infinity."""
    half = exponent_fields >> 1
    return x * power_of_two(half) * power_of_two(exponent_fields - half)


def _clamp(x: Number, unit: float) -> Number:
    """Keep `x / unit` a little beyond the exponents at which floats become zero and infinite."""
    _, fraction_bits, bias, _ = format_of(x)
    return min(max(x, -(bias + fraction_bits + 3) * unit), (bias + 3) * unit)


def _reduce(x: Number, offset: int) -> tuple[Number, Number]:
    n, exponent = nearest_whole(x, 1 / LN2, offset)
    high, low = LN2_PARTS[type_of(x)]
    return fma(n, -low, fma(n, -high, x)), exponent


def scaled_exp(x: Number, power: int) -> Number:
    """`exp(x) * 2**power`, for a power of 0 or -1, without overflow on the way."""
    r, exponent = _reduce(_clamp(x, LN2), 2 * format_of(x).bias + power)
    return _scale(horner(r, (1.0, 1.0, *EXP_TAIL[type_of(x)])), exponent)


def exp(x: Number) -> Number:
    """Within 1.2 ulp in float32, 1.2 in float64."""
    return scaled_exp(as_float(x), 0)


def exp_of_nonpositive(x: Number, subnormals: bool = False) -> Number:
    """A shorter `exp` for `x <= 0`, -inf and NaN, with the same bits in its normal results.

    Unless `subnormals` is set, results below the smallest normal float may be 0. Both take the same
    instructions, but many processors are slow to compute with subnormals.
    """
    x = as_float(x)
    # The polynomial is scaled down by as much as the power of two is scaled up.
    lift = format_of(x).fraction_bits + 3 if subnormals else 0
    offset = format_of(x).bias + lift
    r, exponent = _reduce(max(x, -offset * LN2), offset)
    return horner(r, tuple(c * 2.0**-lift for c in (1.0, 1.0, *EXP_TAIL[type_of(x)]))) * power_of_two(
        exponent
    )


def exp_of_sum(high: Number, low: Number) -> Number:
    """`exp(high + low)`, with little error but the last rounding. `low` is about an ulp of `high`."""
    x = _clamp(high, LN2)
    n, exponent = nearest_whole(x, 1 / LN2, 2 * format_of(x).bias)
    ln2_high, ln2_low = LN2_PARTS[type_of(x)]
    r, r_low = exact_sum(fma(n, -ln2_high, x), fma(n, -ln2_low, select(x == high, low, 0.0)))
    head, head_low = exact_sum(1.0, r)
    return _scale(head + fma(r * r, polynomial(r, EXP_TAIL), fma(r_low, head, head_low)), exponent)


def exp2(x: Number) -> Number:
    """Exact at whole numbers. Within 1.1 ulp in float32, 1.1 in float64."""
    x = _clamp(as_float(x), 1.0)
    n, exponent = nearest_whole(x, 1.0, 2 * format_of(x).bias)
    return _scale(horner(x - n, (1.0, *_EXP2_TAIL[type_of(x)])), exponent)


def expm1(x: Number) -> Number:
    """Within 1.3 ulp in float32, 1.2 in float64."""
    x = as_float(x)
    _, fraction_bits, bias, _ = format_of(x)
    clamped = min(max(x, -(fraction_bits + 4) * LN2), (bias + 1.25) * LN2)
    n, exponent = nearest_whole(clamped, 1 / LN2, bias - 1)
    ln2_high, ln2_low = LN2_PARTS[type_of(x)]
    r_high, r_low = fma(n, -ln2_high, clamped), n * -ln2_low
    r = r_high + r_low
    # Half of the result, since `2**n` can overflow where the result doesn't.
    scale = power_of_two(exponent)
    half = fma(scale, fma(r * r, polynomial(r, EXP_TAIL), r_low), fma(scale, r_high, scale - 0.5))
    return select(abs(x) < 2.0 ** -(fraction_bits + 2), x, half + half)
