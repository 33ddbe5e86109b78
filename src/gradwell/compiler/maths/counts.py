"""Poisson and binomial random numbers from 64 random bits, computed in float64.

A small mean inverts the distribution by adding up probabilities. Any other takes Hörmann's transformed
rejection, with his constants ("The transformed rejection method for generating Poisson random variables" and
"The generation of binomial random variates", 1993). Further bits come from Philox, keyed by the first.
"""

from collections.abc import Callable
from math import inf

from gradwell.compiler.language import Number, select
from gradwell.compiler.maths.exponential import exp
from gradwell.compiler.maths.gamma import lgamma
from gradwell.compiler.maths.logarithm import log, log1p
from gradwell.compiler.maths.power import sqrt
from gradwell.compiler.maths.random import fraction, philox
from gradwell.compiler.maths.rounding import floor
from gradwell.compiler.types import float64, uint64

_SMALL_MEAN = 10
_LONGEST_SEARCH = 80.0  # a small mean gets this far with a probability far below 2**-53


def _inverted(random: Number, at_zero: Number, ratio: Callable[[Number], Number], most: Number) -> Number:
    """`ratio(k)` is the probability of `k + 1` over that of `k`."""
    rest, chance, k = fraction(random, float64), at_zero, 0 * at_zero
    while rest >= chance and k < min(most, _LONGEST_SEARCH):
        rest -= chance
        chance *= ratio(k)
        k += 1
    return k


def _accepted(
    random: Number, hat: tuple[Number, ...], most: Number, log_chance: Callable[[Number], Number]
) -> Number:
    """`hat` has the transformation's two widths and its centre, the height of the squeeze, and its own."""
    a, b, centre, squeeze, height = hat
    turn, found = uint64(0), 0 * a - 1
    while found < 0:
        words = philox((turn, uint64(0), uint64(0), uint64(0)), (random, random >> 32))
        u = fraction(uint64(words[0]) << 32 | uint64(words[1]), float64) - 0.5
        v = fraction(uint64(words[2]) << 32 | uint64(words[3]), float64)
        margin = 0.5 - abs(u)
        k = floor((2 * a / margin + b) * u + centre)
        if 0 <= k <= most and (
            (margin >= 0.07 and v <= squeeze)
            or log(v * height / (a / (margin * margin) + b)) <= log_chance(k)
        ):
            found = k
        turn += 1
    return found


def poisson(random: Number, rate: Number) -> Number:
    mean = float64(rate)
    if not 0 <= mean < inf:
        raise RuntimeError("poisson: every rate must be finite, and not negative.")
    if mean < _SMALL_MEAN:
        count = _inverted(random, exp(-mean), lambda k: mean / (k + 1), float64(inf))
    else:
        b = 0.931 + 2.53 * sqrt(mean)
        hat = (0.02483 * b - 0.059, b, mean + 0.43, 0.9277 - 3.6224 / (b - 2), 1.1239 + 1.1328 / (b - 3.4))
        count = _accepted(random, hat, float64(inf), lambda k: k * log(mean) - mean - lgamma(k + 1))
    return count


def binomial(random: Number, trials: Number, probability: Number) -> Number:
    n, p = floor(float64(trials)), min(float64(probability), 1 - float64(probability))
    if not (0 <= n < inf and p >= 0):
        raise RuntimeError("binomial: counts must be finite and not negative, and probabilities in [0, 1].")
    odds = p / (1 - p)
    if n * p < _SMALL_MEAN:
        count = _inverted(random, exp(n * log1p(-p)), lambda k: odds * (n - k) / (k + 1), n)
    else:
        spread, peak = sqrt(n * p * (1 - p)), floor((n + 1) * p)
        b = 1.15 + 2.53 * spread
        hat = (0.0248 * b + 0.01 * p - 0.0873, b, n * p + 0.5, 0.92 - 4.2 / b, (2.83 + 5.1 / b) * spread)
        top = lgamma(peak + 1) + lgamma(n - peak + 1)
        count = _accepted(
            random, hat, n, lambda k: top - lgamma(k + 1) - lgamma(n - k + 1) + (k - peak) * log(odds)
        )
    return select(probability > 0.5, n - count, count)
