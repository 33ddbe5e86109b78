"""The elementwise primitives. Each formula takes values of the dtype that the primitive computes in."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from gradwell.deploy.portable.values import BOOL, FLOAT32, INT64, Value

Formula = Callable[..., Any]

ACTIVATION_BOUNDS: tuple[tuple[float, float], ...] = ((0, math.inf), (0, 6), (-1, 1))
_ERFC_IS_ZERO = 12.0  # in float32


def _own(op: str, otherwise: Formula | None = None) -> Formula:
    """The format's own operation, or a formula where it lacks that."""

    def formula(*operands: Any) -> Value:
        x = next(each for each in operands if isinstance(each, Value))
        if otherwise is None or x.builder.has(op, x.dtype):
            return x.builder.elementwise(op, *operands)
        return otherwise(*operands)

    return formula


def _like(x: Value, number: Any) -> Value:
    return x.builder.constant(number, x.dtype)


def _of_floats(formula: Formula, otherwise: Formula = lambda x: x) -> Formula:
    return lambda x, *others: (formula if x.is_float else otherwise)(x, *others)


def _never(x: Value) -> Value:
    return x.builder.full(x.shape, False, BOOL)


def _polynomial(x: Value, coefficients: Any) -> Value:
    """From the constant term up."""
    return functools.reduce(lambda total, each: total * x + each, coefficients[-2::-1], coefficients[-1])


sqrt, exp, log, sin, cos, tanh, floor, ceil, nearest = map(
    _own, ("sqrt", "exp", "log", "sin", "cos", "tanh", "floor", "ceil", "round")
)
sigmoid, erf, real_power = map(_own, ("sigmoid", "erf", "pow"))
magnitude = _own("abs", lambda x: (x < 0).where(-x, x))
square = _own("square", lambda x: x * x)

isnan = _of_floats(_own("isnan", lambda x: x.differs(x)), _never)


def rsqrt(x: Value) -> Value:
    """XNNPACK's own gives NaN at zero."""
    return 1 / sqrt(x)


# Comparing


def _extreme(op: str) -> Formula:
    def formula(a: Value, b: Any) -> Value:
        result = a.builder.elementwise(op, a, b)
        if a.is_float and not a.builder.format.keeps_nan:
            for each in (a, b):
                if isinstance(each, Value):
                    result = result if isnan(each).number is False else isnan(each).where(each, result)
        return result

    return formula


maximum, minimum = _extreme("maximum"), _extreme("minimum")


def clamp(x: Value, low: Any, high: Any) -> Value:
    """A bound is a value, a number or None."""
    bounds = tuple(
        widest if each is None else each.number if isinstance(each, Value) else each
        for each, widest in ((low, -math.inf), (high, math.inf))
    )
    is_clip = x.is_float and None not in bounds and bounds[0] <= bounds[1]
    if is_clip and (x.builder.format.keeps_nan or bounds in ACTIVATION_BOUNDS):
        return x.builder.elementwise("clip", x, low=float(bounds[0]), high=float(bounds[1]))
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _ignoring_nan(op: str) -> Formula:
    return lambda a, b: isnan(a).where(b, isnan(b).where(a, a.builder.elementwise(op, a, b)))


def _isinf(x: Value) -> Value:
    return magnitude(x).equals(math.inf)


def _signbit(x: Value) -> Value:
    return (x < 0) | (1 / x < 0) if x.is_float else x < 0


def _copysign(a: Value, b: Value) -> Value:
    return magnitude(a) * _signbit(b).where(_like(a, -1), 1)


def _trunc(x: Value) -> Value:
    return (x < 0).where(ceil(x), floor(x))


# Dividing. The formats' "mod" is Python's for integers, and is used on floats only if they are positive.


def _without_minus_one(b: Value) -> Value:
    """A processor traps on dividing the least integer by -1."""
    return b if b.dtype.kind == "u" else b.equals(-1).where(1, b)


def _trunc_divide(a: Value, b: Value) -> Value:
    if a.is_float:
        return _trunc(a / b)
    whole = a / (safe := _without_minus_one(b))
    return whole if safe is b else b.equals(-1).where(-a, whole)


def _fmod(a: Value, b: Value) -> Value:
    if a.is_float:
        return a.builder.elementwise("mod", magnitude(a), magnitude(b)) * (a < 0).where(_like(a, -1), 1)
    rest = _remainder(a, b)
    return (rest.differs(0) & ((a < 0) ^ (b < 0))).where(rest - b, rest)


def _is_past_floor(rest: Value, b: Value) -> Value:
    """Given the remainder of a division that rounded towards zero."""
    return rest.differs(0) & ((rest < 0) ^ (b < 0))


def _remainder(a: Value, b: Value) -> Value:
    if not a.is_float:
        return a.builder.elementwise("mod", a, _without_minus_one(b))
    rest = _fmod(a, b)
    return _is_past_floor(rest, b).where(rest + b, rest)


def _floor_divide(a: Value, b: Value) -> Value:
    if not a.is_float:
        whole = _trunc_divide(a, b)
        return whole - _is_past_floor(a - whole * b, b).cast(a.dtype)
    rest = _fmod(a, b)
    return b.equals(0).where(a / b, nearest((a - rest) / b) - _is_past_floor(rest, b).cast(a.dtype))


def _power(base: Value, exponent: Value) -> Value:
    if base.is_float:
        return square(base) if exponent.number == 2 else real_power(base, exponent)
    if exponent.number is None or exponent.number < 0:  # the runtimes go through floats
        raise base.builder.refusal(" of integers, unless the exponent is a fixed natural number")
    result = _like(base, 1)
    for bit in f"{exponent.number:b}":
        result = result * result * base if bit == "1" else result * result
    return result


# Bits


def _bitwise(op: str) -> Formula:
    return lambda a, b: a.builder.elementwise(op if a.dtype == BOOL else f"bitwise_{op}", a, b)


def _power_of_two(count: Value, most: int) -> tuple[Value, Value]:
    """As int64, and whether the count is from 0 to `most`."""
    count, builder = count.cast(INT64), count.builder
    fits, powers = (count >= 0) & (count <= most), builder.constant(1 << np.arange(most + 1))
    return builder.node("gather", [powers, fits.where(count, 0)], count.shape, INT64, axis=0), fits


def _shift_left(a: Value, count: Value) -> Value:
    factor, fits = _power_of_two(count, 8 * a.dtype.itemsize - 1)
    return a * fits.where(factor, 0).cast(a.dtype)


def _shift_right(a: Value, count: Value) -> Value:
    if not a.builder.has("div", a.dtype):
        raise a.builder.refusal(f" in {a.dtype}")
    divisor, fits = _power_of_two(count, 8 * a.dtype.itemsize - 1 - (a.dtype.kind == "i"))
    return fits.where(_floor_divide(a, divisor.cast(a.dtype)), -(a < 0).cast(a.dtype))


# Functions that one format or both lack. None loses digits near zero.


def _expm1(x: Value) -> Value:
    return (magnitude(x) < 1).where(tanh(x / 2) * (exp(x) + 1), exp(x) - 1)


def _log1p(x: Value) -> Value:
    """Near zero it is `2 * atanh(x / (2 + x))`, by its series."""
    ratio = x / (x + 2)
    series = ratio * _polynomial(square(ratio), [2 / n for n in range(1, 2 * x.dtype.itemsize + 8, 2)])
    return (magnitude(x) < 0.25).where(series, log(x + 1))


def _erfc_of_positive(x: Value) -> Value:
    """`t * exp(p(t) - x * x)` with `t = 2 / (2 + x)`, where `p` is interpolated for float32."""
    if x.dtype != FLOAT32:
        raise x.builder.refusal(f" in {x.dtype}")
    exact = np.vectorize(lambda t: math.log(math.erfc(2 / t - 2) / t) + (2 / t - 2) ** 2)
    fit = np.polynomial.Chebyshev.interpolate(exact, 9, [2 / (2 + _ERFC_IS_ZERO), 1])
    t = 2 / (x + 2)
    return t * exp(_polynomial(t, fit.convert(kind=np.polynomial.Polynomial).coef.tolist()) - square(x))


def _erfc(x: Value) -> Value:
    tail = _erfc_of_positive(magnitude(x))
    return (x < 0).where(2 - tail, tail)


def erf_by_formula(x: Value) -> Value:
    taylor = [(-1) ** n * 2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(6)]
    far = _copysign(1 - _erfc_of_positive(magnitude(x)), x)
    return (magnitude(x) < 0.5).where(x * _polynomial(square(x), taylor), far)


def _atan2_by_formula(y: Value, x: Value) -> Value:
    slope = magnitude(x).equals(magnitude(y)).where(x.differs(0).cast(x.dtype), magnitude(y / x))
    angle = x.builder.elementwise("atan", slope)
    return _copysign(_signbit(x).where(math.pi - angle, angle), y)


def _hypot(a: Value, b: Value) -> Value:
    large, small = maximum(magnitude(a), magnitude(b)), minimum(magnitude(a), magnitude(b))
    length = large.equals(0).where(large, large * sqrt(square(small / large) + 1))
    return (_isinf(a) | _isinf(b)).where(math.inf, length)


def _half_exp(x: Value) -> Value:
    """Of the magnitude, and finite for as long as the result is."""
    root = exp(magnitude(x) / 2)
    return root / 2 * root


def _cosh(x: Value) -> Value:
    return _half_exp(x) + 0.25 / _half_exp(x)


def _log_of_double(x: Value, otherwise: Value) -> Value:
    """The inverse hyperbolic functions come to that, before a square overflows."""
    return (x > 1e9).where(log(x) + math.log(2), otherwise)


def _asinh(x: Value) -> Value:
    size = magnitude(x)
    return _copysign(_log_of_double(size, _log1p(size + square(x) / (sqrt(square(x) + 1) + 1))), x)


def log_of_sum(a: Value, b: Value, unit: float = 1.0) -> Value:
    gap = a.equals(b).where(0, -magnitude(a - b))
    return maximum(a, b) + _log1p(exp(gap * unit)) / unit


def _times_logarithm(logarithm: Formula) -> Formula:
    return lambda x, y: (x.equals(0) & ~isnan(y)).where(0, x * logarithm(y))


def _logit(x: Value, low: Value, high: Value) -> Value:
    clamped = (x < low).where(low, (x > high).where(high, x))
    return log(clamped / (1 - clamped))


def _lerp(start: Value, end: Value, weight: Value) -> Value:
    return (magnitude(weight) < 0.5).where(start + weight * (end - start), end + (weight - 1) * (end - start))


_atan2 = _own("atan2", _atan2_by_formula)
_softplus = _own("softplus", lambda x: (x < 0).where(0, x) + _log1p(exp(-magnitude(x))))
_hardsigmoid = _own("hardsigmoid", lambda x: clamp(x + 3, 0, 6) * (1 / 6))


# Activations and losses


def _leaky_relu(x: Value, slope: Value) -> Value:
    if slope.number is not None and x.builder.has("leaky_relu", x.dtype):
        return x.builder.elementwise("leaky_relu", x, alpha=slope.number)
    return (x > 0).where(x, x * slope)


def _elu(x: Value, depth: Value, scale: Value, rate: Value) -> Value:
    if depth.number == scale.number == rate.number == 1 and x.builder.has("elu", x.dtype):
        return x.builder.elementwise("elu", x)
    return (x > 0).where(x * scale, depth * _expm1(x * rate))


def _gelu_tanh(x: Value) -> Value:
    return x * 0.5 * (tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)


def _huber(a: Value, b: Value, width: Value, slope: Value) -> Value:
    gap = magnitude(a - b)
    return slope * (gap < width).where(0.5 * gap * (gap / width), gap - 0.5 * width)


def _binary_cross_entropy(p: Value, target: Value) -> Value:
    for each in (p, target):
        each.builder.require((each >= 0) & (each <= 1), "binary_cross_entropy takes values from 0 to 1")
    return (target - 1) * maximum(_log1p(-p), -100) - target * maximum(log(p), -100)


def _floored_variance(variance: Value, least: Value) -> Value:
    variance.builder.require(~(variance < 0), "gaussian_nll_loss takes no negative variance")
    return maximum(variance, least)


def checked(condition: Value, values: Value) -> Value:
    """A primitive of `ops/guards.py`."""
    values.builder.require(condition, f"the operands of {values.builder.origin.operation} must be valid")
    return values


FORMULAS: dict[str, Formula] = {
    **{name: _own(name) for name in ("eq", "ne", "lt", "le", "gt", "ge", "add", "sub", "mul", "neg")},
    **{name: _own(name) for name in ("sqrt", "exp", "log", "sin", "cos", "tanh", "sigmoid", "erf")},
    **{f"bitwise_{op}": _bitwise(op) for op in ("and", "or", "xor")},
    "where": Value.where,
    "copy": lambda old, new: new,
    "logical_and": lambda a, b: a.cast(BOOL) & b.cast(BOOL),
    "logical_or": lambda a, b: a.cast(BOOL) | b.cast(BOOL),
    "logical_xor": lambda a, b: a.cast(BOOL) ^ b.cast(BOOL),
    "logical_not": lambda x: ~x.cast(BOOL),
    "bitwise_not": lambda x: ~x if x.dtype == BOOL else -1 - x,
    "bitwise_left_shift": _shift_left,
    "bitwise_right_shift": _shift_right,
    "isnan": isnan,
    "isinf": _of_floats(_isinf, _never),
    "isfinite": _of_floats(lambda x: magnitude(x) < math.inf, lambda x: ~_never(x)),
    "signbit": _signbit,
    "copysign": _copysign,
    "maximum": maximum,
    "minimum": minimum,
    "fmax": _ignoring_nan("maximum"),
    "fmin": _ignoring_nan("minimum"),
    "clamp": clamp,
    "clamp_min": lambda x, low: clamp(x, low, None),
    "clamp_max": lambda x, high: clamp(x, None, high),
    "heaviside": lambda x, at_zero: x.equals(0).where(at_zero, (x > 0).cast(x.dtype)),
    "nan_to_num": lambda x, nan, high, low: isnan(x).where(nan, _isinf(x).where((x > 0).where(high, low), x)),
    "add_scaled": lambda a, b, alpha: a + alpha * b,
    "addcmul": lambda x, a, b, scale: x + scale * a * b,
    "addcdiv": lambda x, a, b, scale: x + scale * a / b,
    "masked_scale": lambda mask, x, scale: x * mask.where(scale, 0),
    "lerp": _lerp,
    "true_divide": operator.truediv,
    "floor_divide": _floor_divide,
    "trunc_divide": _trunc_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "pow": _power,
    "square": square,
    "cube": lambda x: x * x * x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": rsqrt,
    "abs": magnitude,
    "sign": lambda x: (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype),
    "floor": _of_floats(floor),
    "ceil": _of_floats(ceil),
    "round": _of_floats(nearest),
    "trunc": _of_floats(_trunc),
    "frac": lambda x: x - _trunc(x),
    "round_to_places": lambda x, scale: nearest(x * scale) / scale,
    "round_to_tens": lambda x, scale: nearest(x / scale) * scale,
    "deg2rad": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "exp2": lambda x: real_power(2, x),
    "expm1": _expm1,
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "log1p": _log1p,
    "logit": _logit,
    "logaddexp": log_of_sum,
    "logaddexp2": lambda a, b: log_of_sum(a, b, math.log(2)),
    "xlogy": _times_logarithm(log),
    "xlog1py": _times_logarithm(_log1p),
    "entr": lambda x: x.equals(0).where(0, (x < 0).where(-math.inf, -x * log(x))),
    "tan": _own("tan", lambda x: sin(x) / cos(x)),
    "sinc": lambda x: x.equals(0).where(1, sin(x * math.pi) / (x * math.pi)),
    "asin": _own("asin", lambda x: _atan2(x, sqrt((1 - x) * (1 + x)))),
    "acos": _own("acos", lambda x: _atan2(sqrt((1 - x) * (1 + x)), x)),
    "atan": _own("atan", lambda x: _atan2(x, _like(x, 1))),
    "atan2": _atan2,
    "hypot": _hypot,
    "sinh": _own("sinh", lambda x: tanh(x) * _cosh(x)),
    "cosh": _own("cosh", _cosh),
    "asinh": _own("asinh", _asinh),
    "acosh": _own("acosh", lambda x: _log_of_double(x, _log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1)))),
    "atanh": _own("atanh", lambda x: (_log1p(x) - _log1p(-x)) / 2),
    "erfc": _erfc,
    "relu": lambda x: clamp(x, 0, None),
    "hardtanh": clamp,
    "threshold": lambda x, limit, value: (x <= limit).where(value, x),
    "leaky_relu": _leaky_relu,
    "elu": _elu,
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x, beta, limit: (x * beta > limit).where(x, _softplus(x * beta) / beta),
    "mish": lambda x: x * tanh(_softplus(x)),
    "hardsigmoid": _hardsigmoid,
    "hardswish": _own("hardswish", lambda x: x * _hardsigmoid(x)),
    "gelu": _own("gelu", lambda x: x * (erf(x / math.sqrt(2)) + 1) * 0.5),
    "gelu_tanh": _own("gelu_tanh", _gelu_tanh),
    "softshrink": lambda x, limit: (magnitude(x) <= limit).where(0, x - _copysign(limit, x)),
    "hardshrink": lambda x, limit: (magnitude(x) <= limit).where(0, x),
    "kept_beyond": lambda value, x, limit: (magnitude(x) <= limit).where(0, value),
    "squared_error": lambda a, b: square(a - b),
    "huber": _huber,
    "binary_cross_entropy": _binary_cross_entropy,
    "logistic_loss": lambda x, target: (1 - target) * x - minimum(x, 0) + _log1p(exp(-magnitude(x))),
    "floored_root": lambda squared, least: maximum(sqrt(squared), least),
    "floored_variance": _floored_variance,
    "running_statistics": lambda old_mean, old_variance, mean, variance, momentum, unbiasing: (
        momentum * mean + (1 - momentum) * old_mean,
        momentum * unbiasing * variance + (1 - momentum) * old_variance,
    ),
}
