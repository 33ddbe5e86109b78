"""Sums and products with their rounding errors: each returns a rounded result and the exact rest."""

from gradwell.compiler.language import Number, fma, target
from gradwell.compiler.maths.floats import as_floats, format_of


def exact_sum(larger: Number, smaller: Number) -> tuple[Number, Number]:
    """Exact if `larger` has the larger exponent or is zero, and whenever the sum needs no rounding."""
    total = larger + smaller
    return total, smaller - (total - larger)


def exact_product(a: Number, b: Number) -> tuple[Number, Number]:
    """Exact for operands and products that are far from overflow and underflow."""
    a, b = as_floats(a, b)
    product = a * b
    if target().has_fma:
        return product, fma(a, b, -product)
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Number) -> tuple[Number, Number]:
    """Veltkamp's split into two floats so short that their products don't round."""
    spread = x * (2.0 ** (format_of(x).fraction_bits // 2 + 1) + 1)
    high = spread - (spread - x)
    return high, x - high
