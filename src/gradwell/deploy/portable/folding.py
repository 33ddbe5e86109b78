"""The operations on arrays, for values that depend on constants alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from gradwell.deploy.portable.sizes import is_fixed
from gradwell.deploy.portable.values import Dtype, Shape, Value

MOST_FOLDED = 1 << 18  # elements of a constant that is larger than those that it is made from


def _divide(a: Any, b: Any) -> Any:
    if a.dtype.kind == "f":
        return a / b
    if not b.all():
        raise ZeroDivisionError
    return (a - np.fmod(a, b)) // b


def _slice(x: Any, axis: int, start: int, count: int, step: int) -> Any:
    return x[(slice(None),) * axis + (slice(start, start + count * step, step),)]


def _reduction(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, axes, keepdim: function(x, axes, keepdims=keepdim)


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": _divide, "pow": np.power,
    "neg": np.negative, "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal,
    "gt": np.greater, "ge": np.greater_equal, "and": np.logical_and, "or": np.logical_or,
    "xor": np.logical_xor, "not": np.logical_not, "cast": lambda x, to: x, "isnan": np.isnan,
    "transpose": lambda x, order: x.transpose(order), "reshape": lambda x: x, "slice": _slice,
    "concat": lambda *parts, axis: np.concatenate(parts, axis), "gather": np.take, "flip": np.flip,
    **{name: getattr(np, name) for name in ("abs", "sqrt", "square", "exp", "log", "sin", "cos", "tanh")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "round", "where", "maximum", "minimum")},
    **{name: _reduction(getattr(np, name)) for name in ("sum", "mean", "prod", "amax", "amin")},
}  # fmt: skip


def array_of(value: Value) -> Any:
    """What a constant holds, even an expanded one, and otherwise None."""
    if value.op == "expand" and value.inputs[0].op == "constant" and is_fixed(*value.shape):
        return np.broadcast_to(value.inputs[0].array, value.shape)
    return value.array if value.op == "constant" else None


def folded(op: str, inputs: Sequence[Value], shape: Shape, dtype: Dtype, settings: dict[str, Any]) -> Any:
    """The result as an array, if it can be computed now and is worth storing."""
    if op not in _FUNCTIONS or not is_fixed(*shape, *settings.values()):
        return None
    arrays = [array_of(each) for each in inputs]
    if any(each is None for each in arrays):
        return None
    stored = sum((each if each.op == "constant" else each.inputs[0]).array.size for each in inputs)
    if math.prod(shape) <= max(stored, MOST_FOLDED):
        with np.errstate(all="ignore"), suppress(IndexError, ZeroDivisionError):  # those are for the runtime
            return np.asarray(_FUNCTIONS[op](*arrays, **settings)).astype(dtype, copy=False).reshape(shape)
    return None
