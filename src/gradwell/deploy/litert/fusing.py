"""Merges what one of LiteRT's kernels can do: a layer, a scale and shift by channel, an activation."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from typing import Any

import numpy as np

from gradwell.deploy.portable.builder import Builder
from gradwell.deploy.portable.formulas import ACTIVATION_BOUNDS
from gradwell.deploy.portable.rearranging import reshape
from gradwell.deploy.portable.sizes import long_axes, same_shape
from gradwell.deploy.portable.values import Value, ordered

_ACTIVATION = "fusedActivationFunction"
_ACTIVATIONS = dict(zip(ACTIVATION_BOUNDS, (1, 3, 2)))  # the schema's `ActivationFunctionType`
# The axis of each layer's weight that runs over its outputs. The weight is its second input, the bias last.
_OUTPUT_AXES = {"FULLY_CONNECTED": 0, "CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "TRANSPOSE_CONV": 0}
_ARITHMETIC = ("add", "sub", "mul", "div")


def fuse(builder: Builder) -> None:
    values = ordered(builder.root.results)
    uses = Counter([*builder.root.results, *(each for value in values for each in value.inputs)])
    for value in values:
        builder.origin = value.origin
        if value.is_float and (fused := _as_gelu(value) or _taken_in(value, uses)):
            value.op, value.inputs, value.settings = fused.op, fused.inputs, fused.settings


def _taken_in(value: Value, uses: Counter[Value]) -> Value | None:
    """The value as a change to the operator before it, which nothing else may read."""
    if value.op not in (*_ARITHMETIC, "clip"):
        return None
    layer, *others = (
        value.inputs[::-1]
        if value.op in ("add", "mul") and value.inputs[0].op == "constant"
        else value.inputs
    )
    if uses[layer] > 1 or not same_shape(layer.shape, value.shape):
        return None
    is_uniform = all(each.number is not None for each in others)
    if layer.op == "reshape" and (is_uniform or same_shape(layer.inputs[0].shape[-1:], layer.shape[-1:])):
        layer = layer.inputs[0]
    if uses[layer] > 1 or _ACTIVATION in layer.settings:
        return None
    fused = (
        _with_activation(layer, **value.settings)
        if value.op == "clip"
        else _with_affine(layer, value.op, *others)
    )
    return fused and reshape(fused, value.shape)


def _with_activation(layer: Value, low: float, high: float) -> Value | None:
    if layer.op not in (*_OUTPUT_AXES, "MAX_POOL_2D", "AVERAGE_POOL_2D") and (
        layer.op not in _ARITHMETIC or layer.ndim > 4
    ):
        return None
    options: dict[str, Any] = layer.settings | {_ACTIVATION: _ACTIVATIONS[low, high]}
    return layer.builder.node(layer.op.upper(), layer.inputs, layer.shape, layer.dtype, **options)


def _with_affine(layer: Value, op: str, other: Value) -> Value | None:
    if layer.op not in _OUTPUT_AXES or long_axes(other.shape[:-1]):
        return None
    inputs, builder = list(layer.inputs), layer.builder
    if any(each.op != "constant" for each in (other, inputs[1], inputs[-1])):
        return None
    numbers = reshape(other, (math.prod(other.shape),))
    if op in ("mul", "div"):
        if not np.isfinite(builder.elementwise(op, 1, numbers).array).all():
            return None
        trailing = inputs[1].ndim - 1 - _OUTPUT_AXES[layer.op]
        inputs[1] = builder.elementwise(op, inputs[1], reshape(numbers, (*numbers.shape, *[1] * trailing)))
    inputs[-1] = builder.elementwise(op, inputs[-1], numbers)
    return builder.node(layer.op, inputs, layer.shape, layer.dtype, **layer.settings)


def _is_near(value: Value, number: float) -> bool:
    return value.number is not None and math.isclose(value.number, number, rel_tol=1e-6)


def _as_gelu(value: Value) -> Value | None:
    """`x * (erf(x / sqrt(2)) + 1) * 0.5` in any order, as older ONNX files have it. LiteRT has no `erf`."""
    if value.op != "mul":
        return None
    for inner, outer in itertools.permutations(value.inputs):
        for x, gate, half in itertools.permutations((*inner.inputs, outer)) if inner.op == "mul" else ():
            if _is_near(half, 0.5) and _is_gate_of(gate, x) and same_shape(x.shape, value.shape):
                return value.builder.node("gelu", [x], x.shape, x.dtype)
    return None


def _is_gate_of(gate: Value, x: Value) -> bool:
    for erf, one in itertools.permutations(gate.inputs) if gate.op == "add" else ():
        if erf.op == "erf" and _is_near(one, 1):
            scaled = erf.inputs[0]
            if scaled.op == "div":
                return scaled.inputs[0] is x and _is_near(scaled.inputs[1], math.sqrt(2))
            pairs = itertools.permutations(scaled.inputs) if scaled.op == "mul" else ()
            return any(a is x and _is_near(b, math.sqrt(0.5)) for a, b in pairs)
    return False
