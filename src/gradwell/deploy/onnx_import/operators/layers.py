"""The layers that `patterns.py` finds. Each gives None where it wouldn't mean what its nodes mean.

`literals` are the constants that only those nodes need.
"""

import math
from typing import Any

from gradwell import ops
from gradwell.core.shapes import wrap_dims
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.operators.reductions import log_softmax as accurate_log_softmax
from gradwell.deploy.onnx_import.registry import operator
from gradwell.deploy.onnx_import.values import Known, Value, as_tensor, is_same, plain_number
from gradwell.nn import functional as F


@operator("linear", folds=False)
def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor | None:
    fits = weight.ndim == 2 <= x.ndim and is_same(bias.shape, weight.shape[1:])
    return F.linear(x, weight.t(), bias) if fits else None


@operator("gelu", folds=False)
def gelu(x: Tensor, *literals: Value, approximate: str) -> Tensor | None:
    fits = x.is_floating_point() and all(len(each.shape) <= x.ndim for each in literals)
    return F.gelu(x, approximate=approximate) if fits else None


def _common_axes(x: Tensor, given: tuple[Value, ...], reductions: list[dict[str, Any]]) -> list[int]:
    """The axes that the reductions all run over and keep, or else none. A lone one is the second."""
    found = set()
    for axes, keywords in zip(given[::-1], reductions[::-1]):
        if not keywords["keepdims"] or not isinstance(axes, Known | None) or not x.is_floating_point():
            return []
        found.add(frozenset(wrap_dims(axes.elements if axes else keywords.get("axes", ()), x.ndim)))
    return sorted(found.pop()) if len(found) == 1 else []


@operator("log_softmax", folds=False)
def log_softmax(x: Tensor, *given: Value, reductions: list[dict[str, Any]]) -> Tensor | None:
    axes = _common_axes(x, given[:2], reductions)
    return accurate_log_softmax(x, *axes) if len(axes) == 1 else None


@operator("norm", folds=False)
def norm(
    x: Tensor,
    epsilon: Value,
    weight: Tensor | None,
    bias: Tensor | None,
    first_axes: Value,
    second_axes: Value,
    *literals: Value,
    reductions: list[dict[str, Any]],
) -> Tensor | None:
    """With two means it is layer normalisation, and with one it is by the root mean square."""
    eps, axes = plain_number(epsilon, x.ndim), _common_axes(x, (first_axes, second_axes), reductions)
    if eps is None or not axes or axes[0] != x.ndim - len(axes):
        return None
    shape = x.shape[axes[0] :]
    if any(each is not None and not is_same(each.shape, shape) for each in (weight, bias)):
        result = norm(x, epsilon, None, None, first_axes, second_axes, reductions=reductions)
        assert result is not None and weight is not None
        return result * weight if bias is None else result * weight + bias
    return (
        F.layer_norm(x, shape, weight, bias, eps)
        if len(reductions) == 2
        else F.rms_norm(x, shape, weight, eps)
    )


@operator("attention", folds=False)
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Value,
    divisor: Value,
    factor: Value,
    q_factor: Value,
    k_factor: Value,
    *literals: Value,
    axis: int | None,
    zeroes: str,
) -> Tensor | None:
    """`softmax(q @ k * scale + mask) @ v`. `zeroes` says which rows of the softmax become 0."""
    ndim = q.ndim
    if not (ndim == k.ndim == v.ndim >= 2 and axis in (-1, ndim - 1)):
        return None
    scales = [divisor, factor, q_factor, k_factor]
    numbers = [1.0 if each is None else plain_number(each, ndim) for each in scales]
    if None in numbers[:2] or not numbers[0]:
        return None
    q, k = (
        each * as_tensor(scale) if number is None else each
        for each, scale, number in zip((q, k), scales[2:], numbers[2:])
    )
    if q.ndim != ndim or k.ndim != ndim or (mask is not None and not _fits(mask.shape, q, k)):
        return None
    if mask is not None:
        # Where a query may see no key, the softmax is NaN, and the fused operation would give zeros.
        mask = as_tensor(mask)
        if zeroes == "nothing" and mask.shape[-1:] != (0,):
            mask = ops.where(mask.detach().amax(-1, keepdim=True) == -math.inf, math.nan, mask)
    scale = math.prod(each for each in numbers[1:] if each is not None) / numbers[0]
    result = F.scaled_dot_product_attention(q, k.mT, v, mask, scale=scale)
    if zeroes == "nan":  # weights of 0 still give NaN with a value that isn't finite
        result = ops.where(result.isnan(), (v.detach() * 0).sum(-2, keepdim=True), result)
    return result


def _fits(mask: tuple[int, ...], q: Tensor, k: Tensor) -> bool:
    """Whether adding the mask leaves the shape of the scores alone."""
    scores = (*q.shape[:-1], k.shape[-1])
    return len(mask) <= len(scores) and all(n == 1 or n == m for n, m in zip(mask[::-1], scores[::-1]))
