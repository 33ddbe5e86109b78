"""Gamma random numbers, which are differentiable in their shape. They are computed in float64."""

from __future__ import annotations

import math
import sys

from gradwell.compiler import maths
from gradwell.compiler.language import Number
from gradwell.compiler.maths.random import fraction, philox, standard_normal
from gradwell.compiler.types import float64, int64, uint64
from gradwell.core.dispatch import apply
from gradwell.core.tensor import Tensor
from gradwell.ops.distributions import uniforms
from gradwell.ops.elementwise import Elementwise

_SMALLEST = sys.float_info.min
_LARGE_SHAPE = 1e4  # from here the slope's expansion is within about 1e-7, and its series is long


def _two_draws(key: Number, count: Number) -> tuple[Number, Number]:
    a, b, c, d = philox((uint64(count), uint64(0), uint64(0), uint64(0)), (key, key >> 32))
    return uint64(a) << 32 | uint64(b), uint64(c) << 32 | uint64(d)


def _gamma(shape: Number, seed: Number) -> Number:
    """Marsaglia and Tsang's rejection method. An element's uniform `seed` keys a stream of its own."""
    key = uint64(int64(seed * 2.0**53))
    centre = (shape + 1 if shape < 1 else shape) - 1 / 3
    cube, attempt, is_done = float64(1), int64(0), not 0 <= shape < math.inf
    while not is_done:
        attempt += 1
        first, second = _two_draws(key, attempt)
        normal = standard_normal(first, float64)
        root = 1 + normal / maths.sqrt(9 * centre)
        cube = root * root * root
        limit = normal * normal / 2 + centre * (1 - cube + maths.log(cube))
        is_done = root > 0 and maths.log(1 - fraction(second, float64)) < limit
    value = centre * cube
    if shape < 1:
        value *= maths.exp(maths.log(1 - fraction(_two_draws(key, int64(0))[0], float64)) / shape)
    return max(value, _SMALLEST) if shape >= 0 else math.nan


def _slope(shape: Number, value: Number, digamma: Number) -> Number:
    """How a value moves with the shape at a fixed quantile (Figurnov, Mohamed and Mnih).

    That is the slope of the distribution function in the shape over the density, negated. It is summed from
    the incomplete gamma function's power series. `digamma` is of `shape + 1`.
    """
    excess = value / shape - 1
    slope = (1 + excess) * (maths.log1p(excess) / excess if excess != 0 else 1.0) * (1 + 1 / (6 * shape))
    if shape < _LARGE_SHAPE:
        term, total, weight, divisor = float64(1), float64(0), digamma - maths.log(value), shape
        while term > 1e-18:
            total += term * weight
            divisor += 1
            term *= value / divisor
            weight += 1 / divisor
        slope = total * value / shape
    return slope


GAMMA_SLOPE = Elementwise("gamma_slope", _slope, takes="floats", cycles=500)
GAMMA = Elementwise(
    "gamma",
    _gamma,
    [lambda grad, shape, result: grad * apply(GAMMA_SLOPE, (shape, result, (shape + 1).digamma())), None],
    takes="floats",
    cycles=300,
)


def standard_gammas(shape: Tensor) -> Tensor:
    """A float64 draw of rate 1 for each element."""
    shape = shape.double()
    return apply(GAMMA, (shape, uniforms(shape._layout.like(), None)))
