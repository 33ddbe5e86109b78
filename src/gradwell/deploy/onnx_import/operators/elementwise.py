"""Arithmetic, comparisons, logic, activations and casts."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal

from gradwell import ops
from gradwell.core import dtypes
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.registry import Flag, operator
from gradwell.deploy.onnx_import.tensors import Element
from gradwell.deploy.onnx_import.values import Value, as_operands, as_tensor, plain_number
from gradwell.nn import functional as F

_UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "Abs": ops.abs, "Acos": ops.acos, "Acosh": ops.acosh, "Asin": ops.asin, "Asinh": ops.asinh,
    "Atan": ops.atan, "Atanh": ops.atanh, "BitwiseNot": ops.bitwise_not, "Ceil": ops.ceil, "Cos": ops.cos,
    "Cosh": ops.cosh, "Exp": ops.exp, "Expm1": ops.expm1, "Floor": ops.floor, "HardSwish": F.hardswish,
    "IsNaN": ops.isnan, "Log": ops.log, "Log1p": ops.log1p, "Mish": F.mish, "Neg": ops.neg,
    "Not": ops.logical_not, "Reciprocal": ops.reciprocal, "Relu": F.relu, "Round": ops.round,
    "Sigmoid": ops.sigmoid, "Sin": ops.sin, "Sinh": ops.sinh, "Softsign": F.softsign, "Sqrt": ops.sqrt,
    "Tan": ops.tan, "Tanh": ops.tanh,
    "Erf": lambda x: x.erf().to(x.dtype),
    "Sign": lambda x: x.where(x.isnan(), x.sign()) if x.is_floating_point() else x.sign(),
    "Softplus": lambda x: F.softplus(x, threshold=40),  # beyond that it is x, in float64 too
}  # fmt: skip
_BINARY: dict[str, Callable[..., Tensor]] = {
    "Add": ops.add, "Sub": ops.sub, "Mul": ops.mul, "Equal": ops.eq, "Greater": ops.gt,
    "GreaterOrEqual": ops.ge, "Less": ops.lt, "LessOrEqual": ops.le, "And": ops.bitwise_and,
    "Or": ops.bitwise_or, "Xor": ops.bitwise_xor, "BitwiseAnd": ops.bitwise_and, "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
}  # fmt: skip
_VARIADIC: dict[str, Callable[..., Tensor]] = {"Sum": ops.add, "Max": ops.maximum, "Min": ops.minimum}


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor) -> Tensor:
        return function(x)

    return run


def _binary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(a: Value, b: Value) -> Tensor:
        return function(*as_operands(a, b))

    return run


def _variadic(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(*tensors: Tensor) -> Tensor:
        return reduce(function, tensors)

    return run


for _table, _wrap in ((_UNARY, _unary), (_BINARY, _binary), (_VARIADIC, _variadic)):
    for _name, _function in _table.items():
        operator(_name)(_wrap(_function))


@operator("Mean")
def mean(*tensors: Tensor) -> Tensor:
    return reduce(ops.add, tensors) / len(tensors)


@operator("Div")
def divide(a: Value, b: Value) -> Tensor:
    return ops.div(*as_operands(a, b), rounding_mode=None if a.dtype.is_floating_point else "trunc")


@operator("Mod")
def modulo(a: Tensor, b: Tensor, *, fmod: Flag) -> Tensor:
    if fmod:
        return ops.fmod(a, b)
    rest = ops.remainder(a, b)
    return rest.copysign(b) if a.is_floating_point() else rest


@operator("Pow", settings=[1])
def power(base: Tensor, exponent: Value) -> Tensor:
    if base.is_floating_point() and (number := plain_number(exponent, base.ndim)) is not None:
        return base.pow(number)
    exponent = as_tensor(exponent)
    is_alike = base.dtype is exponent.dtype
    floats = base.is_floating_point() or exponent.is_floating_point()
    common = base.dtype if is_alike else dtypes.float64 if floats else dtypes.int64
    return base.to(common).pow(exponent.to(common)).to(base.dtype)


@operator("BitShift")
def shift(x: Tensor, amounts: Tensor, *, direction: Literal["LEFT", "RIGHT"]) -> Tensor:
    return x << amounts if direction == "LEFT" else x >> amounts


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: Flag, detect_positive: Flag) -> Tensor:
    return ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))


@operator("Where")
def where(condition: Tensor, a: Value, b: Value) -> Tensor:
    return ops.where(condition, *as_operands(a, b))


@operator("Clip", settings=[1, 2])
def clip(x: Tensor, min: Value = None, max: Value = None) -> Tensor:
    def bound(value: Value) -> Any:
        return value if isinstance(value, float | None) else as_operands(x, value)[1]

    low, high = bound(min), bound(max)
    if isinstance(low, Tensor) != isinstance(high, Tensor) and low is not None and high is not None:
        return x.clamp(low).clamp(None, high)
    return x if low is None and high is None else x.clamp(low, high)


# `saturate` and `round_mode` concern only the 8-bit floats, which are refused.
Rounding = Literal["up", "down", "nearest"]


@operator("Cast")
def cast(x: Tensor, *, to: Element, saturate: Flag = 1, round_mode: Rounding = "up") -> Tensor:
    return x.to(to)


@operator("CastLike")
def cast_like(x: Tensor, like: Value, *, saturate: Flag = 1, round_mode: Rounding = "up") -> Tensor:
    return x.to(like.dtype)


@operator("BitCast")
def bit_cast(x: Tensor, *, to: Element) -> Tensor:
    return x != 0 if to is dtypes.boolean else x._view_dtype(to)


@operator("LeakyRelu")
def leaky_relu(x: Tensor, *, alpha: float) -> Tensor:
    return F.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return ops.where(x < 0, x * slope, x)


@operator("Elu")
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return F.elu(x, alpha)


@operator("Celu")
def celu(x: Tensor, *, alpha: float) -> Tensor:
    return F.celu(x, alpha)


@operator("Selu")
def selu(x: Tensor, *, alpha: float, gamma: float) -> Tensor:
    return F.elu(x, alpha) * gamma


@operator("HardSigmoid")
def hard_sigmoid(x: Tensor, *, alpha: float, beta: float) -> Tensor:
    return (x * alpha + beta).clamp(0, 1)


@operator("ThresholdedRelu")
def thresholded_relu(x: Tensor, *, alpha: float) -> Tensor:
    return x.where(x > alpha, 0)


@operator("Shrink")
def shrink(x: Tensor, *, bias: float, lambd: float) -> Tensor:
    return ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0)).to(x.dtype)


@operator("Gelu")
def gelu(x: Tensor, *, approximate: Literal["none", "tanh"]) -> Tensor:
    return F.gelu(x, approximate=approximate)
