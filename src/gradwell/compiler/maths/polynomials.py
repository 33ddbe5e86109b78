"""Evaluates the approximations that the other files hold.

Each is a minimax fit, weighted by its effect on the relative error of the function that it serves. Its
coefficients run from the constant term up, and each was rounded to its type before the next was fitted.
"""

from collections.abc import Mapping

from gradwell.compiler.language import Number, fma, type_of
from gradwell.compiler.types import Type

Coefficients = Mapping[Type, tuple[float, ...]]


def horner(x: Number, coefficients: tuple[float, ...]) -> Number:
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = fma(total, x, coefficient)
    return total


def polynomial(x: Number, table: Coefficients) -> Number:
    return horner(x, table[type_of(x)])


def odd_series(x: Number, square: Number, table: Coefficients) -> Number:
    """`x + x**3 * P(x**2)`. The first term is added last, so that the others' rounding hardly shows."""
    return fma(x, square * polynomial(square, table), x)
