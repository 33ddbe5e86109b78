"""The gradient rule of each maths function, whose own code works on bits and can't be differentiated."""

import math
from collections.abc import Callable
from typing import Any

from gradwell.compiler import maths as m
from gradwell.compiler.language import Number, select

_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0


def _pow(x: Number, y: Number, result: Number, grad: Number) -> tuple[Number, Number]:
    by_base = select(y == 0, 0.0, y * m.pow(x, y - 1))
    return grad * by_base, grad * select((x == 0) & (y >= 0), 0.0, result * m.log(x))


def _hypot(x: Number, y: Number, result: Number, grad: Number) -> tuple[Number, Number]:
    length = select(result == 0, 1.0, result)
    return grad * (x / length), grad * (y / length)


def _atan2(y: Number, x: Number, result: Number, grad: Number) -> tuple[Number, Number]:
    length = select((x == 0) & (y == 0), 1.0, m.hypot(x, y))
    return grad * (x / length) / length, -grad * (y / length) / length


def _remainder(x: Number, y: Number, result: Number, grad: Number) -> tuple[Number, Number]:
    return grad, -grad * m.round((x - result) / y)


def _flat(x: Number, result: Number, grad: Number) -> None:
    return None


RULES: dict[Any, Callable[..., Any]] = {
    m.sqrt: lambda x, result, grad: grad * 0.5 * (1 / result),  # a reciprocal that kernels often have
    m.cbrt: lambda x, result, grad: grad / (3 * result * result),
    m.exp: lambda x, result, grad: grad * result,
    m.exp2: lambda x, result, grad: grad * result * math.log(2),
    m.expm1: lambda x, result, grad: grad * m.exp(x),
    m.log: lambda x, result, grad: grad / x,
    m.log1p: lambda x, result, grad: grad / (1 + x),
    m.log2: lambda x, result, grad: grad / (x * math.log(2)),
    m.log10: lambda x, result, grad: grad / (x * math.log(10)),
    m.sin: lambda x, result, grad: grad * m.cos(x),
    m.cos: lambda x, result, grad: -grad * m.sin(x),
    m.tan: lambda x, result, grad: grad * (1 + result * result),
    m.asin: lambda x, result, grad: grad / m.sqrt((1 - x) * (1 + x)),
    m.acos: lambda x, result, grad: -grad / m.sqrt((1 - x) * (1 + x)),
    m.atan: lambda x, result, grad: grad / (1 + x * x),
    m.sinh: lambda x, result, grad: grad * m.cosh(x),
    m.cosh: lambda x, result, grad: grad * m.sinh(x),
    m.tanh: lambda x, result, grad: grad * (1 - result * result),
    m.sigmoid: lambda x, result, grad: grad * result * (1 - result),
    m.asinh: lambda x, result, grad: grad / m.hypot(x, x * 0 + 1),
    m.acosh: lambda x, result, grad: grad / (m.sqrt(x - 1) * m.sqrt(x + 1)),
    m.atanh: lambda x, result, grad: grad / ((1 - x) * (1 + x)),
    m.erf: lambda x, result, grad: grad * _ERF_SLOPE * m.exp(-x * x),
    m.erfc: lambda x, result, grad: -grad * _ERF_SLOPE * m.exp(-x * x),
    m.erfinv: lambda x, result, grad: grad / _ERF_SLOPE * m.exp(result * result),
    m.modf: lambda x, result, grad: grad[0],
    m.pow: _pow,
    m.hypot: _hypot,
    m.atan2: _atan2,
    m.fmod: _remainder,
    m.remainder: _remainder,
    m.floor_divide: lambda x, y, result, grad: (None, None),
    **dict.fromkeys((m.floor, m.ceil, m.trunc, m.round), _flat),
}
