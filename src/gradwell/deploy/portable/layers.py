"""Products, attention, softmax and batch normalisation, in the forms that the runtimes' optimisers know."""

from __future__ import annotations

import math
from typing import Any

from gradwell.deploy.portable.formulas import rsqrt
from gradwell.deploy.portable.numbers import count_up, scalar
from gradwell.deploy.portable.rearranging import expand, move_axis, reshape, transpose
from gradwell.deploy.portable.reductions import reduce
from gradwell.deploy.portable.sizes import broadcast, is_empty, same
from gradwell.deploy.portable.values import Call, Rule, Value
from gradwell.ops.attention import ATTENTION
from gradwell.ops.matmul import MATMUL
from gradwell.ops.normalization import BATCH_NORM
from gradwell.ops.softmax import LOG_SOFTMAX, SOFTMAX


def product(a: Value, b: Value, bias: Value | None = None) -> Value:
    """`a @ b + bias`."""
    builder, shape = a.builder, (*broadcast(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if same(a.shape[-1], 0):
        return builder.full(shape, 0, a.dtype) if bias is None else expand(bias, shape)
    if b.ndim == 2:
        if a.op == "transpose" and a.settings["order"][-1] == a.ndim - 1:
            return transpose(product(a.inputs[0], b, bias), a.settings["order"])
        if a.number is not None and not same(math.prod(a.shape[:-1]), 1):  # such as a first hidden state
            return expand(product(builder.full((1, a.shape[-1]), a.number, a.dtype), b, bias), shape)
        if (result := builder.format.linear(a, b, bias)) is not None:
            return result
    result = builder.compute("matmul", [a, b], shape, a.dtype)
    return result if bias is None else result + bias


def _matmul(call: Call, a: Value, b: Value, bias: Value | None, *, transpose_b: bool) -> Value:
    return product(a, move_axis(b, -1, -2) if transpose_b else b, bias)


def _softmax(op: str, x: Value, axis: int) -> Value:
    if x.op == "transpose":
        return transpose(_softmax(op, x.inputs[0], x.settings["order"][axis]), x.settings["order"])
    rows = x if x.ndim else reshape(x, (1,))
    return reshape(x.builder.compute(op, [rows], rows.shape, x.dtype, axis=axis % rows.ndim), x.shape)


def _attention(
    call: Call,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    scale: Any,
    *,
    is_causal: bool,
    **_: Any,
) -> Value:
    """A query that sees no key is found in the mask, which is smaller than the scores, and gives zeros."""
    builder, queries, keys = call.builder, query.shape[-2], key.shape[-2]
    if is_empty((keys,)):
        return builder.constant(0, call.dtype)
    zero, sees_some = builder.constant(0, call.dtype), None
    bias = mask if mask is None or mask.is_float else mask.where(zero, -math.inf)
    if is_causal:
        is_earlier = count_up(builder, keys) <= reshape(count_up(builder, queries), (queries, 1))
        bias = is_earlier.where(zero if bias is None else bias, -math.inf)
    if mask is not None and bias is not None:
        bias = bias.inputs[0] if bias.op == "expand" else bias
        sees_some = reduce("amax", bias.differs(-math.inf), tuple(range(bias.ndim))[-1:], True)
        bias = sees_some.where(bias, 0)
    scale, key = scalar(builder, scale, call.dtype), move_axis(key, -1, -2)
    # The layer that gave the query may take the scale into its weights.
    scores = product(query * scale, key) if builder.format.folds_weights else product(query, key) * scale
    mixed = product(_softmax("softmax", scores if bias is None else scores + bias, -1), value)
    return mixed if sees_some is None else mixed * sees_some.cast(call.dtype)


def _batch_norm(
    call: Call, x: Value, weight: Value | None, bias: Value | None, mean: Any, variance: Any, eps: Any
) -> Value | None:
    """With running statistics it is one product and one sum, which a convolution can take in."""
    if mean is None:
        return None
    scale = rsqrt(variance + scalar(call.builder, eps, x.dtype)) * (1 if weight is None else weight)
    shift = -mean * scale if bias is None else bias - mean * scale
    shape = (x.shape[1], *[1] * (x.ndim - 2))
    return x * reshape(scale, shape) + reshape(shift, shape)


RULES: dict[Any, Rule] = {
    MATMUL: _matmul,
    SOFTMAX: lambda call, x, dim: _softmax("softmax", x, dim),
    LOG_SOFTMAX: lambda call, x, dim: _softmax("log_softmax", x, dim),
    ATTENTION: _attention,
    BATCH_NORM: _batch_norm,
}
