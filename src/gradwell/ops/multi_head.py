"""Multi-head attention, with its projections and masks."""

from __future__ import annotations

import math

from gradwell.core import dtypes
from gradwell.core.dtypes import DType
from gradwell.core.shapes import Ints
from gradwell.core.tensor import Tensor
from gradwell.ops.attention import scaled_dot_product_attention
from gradwell.ops.dropout import dropout
from gradwell.ops.joining import cat
from gradwell.ops.matmul import linear

_NAME = "multi_head_attention"


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise AssertionError(f"{_NAME}: {problem}.")  # PyTorch's choice of class


def _additive(mask: Tensor, name: str, dtype: DType) -> Tensor:
    """What is added to the scores. A bool mask is True where attention is forbidden."""
    if mask.dtype is dtypes.boolean:
        return mask.new_zeros(mask.shape, dtype=dtype).masked_fill(mask, -math.inf)
    _require(mask.is_floating_point(), f"{name} must be bool or floating-point, not {mask.dtype.name}")
    return mask.to(dtype)


def _joint_mask(
    attn_mask: Tensor | None, key_padding_mask: Tensor | None, scores: Ints, dtype: DType
) -> Tensor | None:
    """One mask that broadcasts to the scores, (batch, heads, queries, keys)."""
    batch, heads, queries, keys = scores
    mask = None
    if attn_mask is not None:
        _require(attn_mask.ndim in (2, 3), f"attn_mask must be 2-D or 3-D, not {tuple(attn_mask.shape)}")
        wanted = (queries, keys) if attn_mask.ndim == 2 else (batch * heads, queries, keys)
        if attn_mask.shape != wanted:
            raise RuntimeError(
                f"{_NAME}: attn_mask has shape {tuple(attn_mask.shape)}, but should be {wanted}."
            )
        mask = _additive(attn_mask, "attn_mask", dtype)
        mask = mask if mask.ndim == 2 else mask.reshape(scores)
    if key_padding_mask is not None:
        if key_padding_mask.shape != (batch, keys):
            _require(False, f"key_padding_mask is {tuple(key_padding_mask.shape)}, not {(batch, keys)}")
        padding = _additive(key_padding_mask, "key_padding_mask", dtype)[:, None, None]
        mask = padding if mask is None else mask + padding
    return mask


def _project(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """`linear` of (steps, batch, features), without a copy if the batch comes first in memory."""
    if not input.is_contiguous() and (swapped := input.transpose(0, 1)).is_contiguous():
        return linear(swapped, weight, bias).transpose(0, 1)
    return linear(input, weight, bias)


def _with_zero_at_end(tensor: Tensor, dim: int) -> Tensor:
    shape = list(tensor.shape)
    shape[dim] = 1
    return cat([tensor, tensor.new_zeros(shape)], dim)


def multi_head_attention_forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    embed_dim_to_check: int,
    num_heads: int,
    in_proj_weight: Tensor | None,
    in_proj_bias: Tensor | None,
    bias_k: Tensor | None,
    bias_v: Tensor | None,
    add_zero_attn: bool,
    dropout_p: float,
    out_proj_weight: Tensor,
    out_proj_bias: Tensor | None,
    training: bool = True,
    key_padding_mask: Tensor | None = None,
    need_weights: bool = True,
    attn_mask: Tensor | None = None,
    use_separate_proj_weight: bool = False,
    q_proj_weight: Tensor | None = None,
    k_proj_weight: Tensor | None = None,
    v_proj_weight: Tensor | None = None,
    static_k: Tensor | None = None,
    static_v: Tensor | None = None,
    average_attn_weights: bool = True,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """What `nn.MultiheadAttention` computes, for queries `(L, N, E)` or `(L, E)`: output and weights.

    `static_k` and `static_v`, of `(N * heads, S, E / heads)`, replace the projected keys and values.
    `is_causal` promises that `attn_mask` is the causal mask. Without `need_weights` the fused kernel runs.
    """
    if query.ndim not in (2, 3) or not query.ndim == key.ndim == value.ndim:
        _require(
            False, f"expected three 2-D or 3-D inputs, not {[tuple(x.shape) for x in (query, key, value)]}"
        )
    if is_causal and attn_mask is None:
        raise RuntimeError(f"{_NAME}: is_causal is a hint about attn_mask, so pass that mask too.")
    is_batched, is_self = query.ndim == 3, query is key and key is value
    if not is_batched:
        query, key, value = (each.unsqueeze(1) for each in (query, key, value))
        key_padding_mask = None if key_padding_mask is None else key_padding_mask.unsqueeze(0)
    queries, batch, width = query.shape
    depth = embed_dim_to_check // num_heads
    if width != embed_dim_to_check or depth * num_heads != width:
        _require(False, f"expected {embed_dim_to_check} features in {num_heads} equal heads, but got {width}")
    if key.shape[:2] != value.shape[:2]:
        _require(False, f"the keys are {tuple(key.shape)}, and the values {tuple(value.shape)}")
    if key.shape[1] != batch:
        raise RuntimeError(f"{_NAME}: the queries have a batch of {batch}, and the keys of {key.shape[1]}.")

    weights = [q_proj_weight, k_proj_weight, v_proj_weight] if use_separate_proj_weight else [in_proj_weight]
    given = [each for each in weights if each is not None]
    _require(len(given) == len(weights), "a projection's weight is None")
    if is_self and len(given) == 1:
        projected = list(_project(query, given[0], in_proj_bias).chunk(3, -1))
    else:
        biases = [None] * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        parts = given if len(given) == 3 else given[0].chunk(3)
        projected = list(map(_project, (query, key, value), parts, biases))
    q, k, v = (each.unflatten(2, (num_heads, depth)).permute(1, 2, 0, 3) for each in projected)

    for static in (static_k, static_v):
        if static is not None:
            _require(bias_k is None, "bias_k and bias_v can't be added to static keys or values")
            fits = static.ndim == 3 and (static.shape[0], static.shape[2]) == (batch * num_heads, depth)
            _require(fits, "static keys and values must be (batch * heads, steps, features / heads)")
    k = k if static_k is None else static_k.unflatten(0, (batch, num_heads))
    v = v if static_v is None else static_v.unflatten(0, (batch, num_heads))
    is_causal = bool(is_causal) and key_padding_mask is None and not need_weights
    scores = batch, num_heads, queries, k.shape[2]
    mask = None if is_causal else _joint_mask(attn_mask, key_padding_mask, scores, q.dtype)
    _require((bias_k is None) == (bias_v is None), "bias_k and bias_v must be given together")
    if bias_k is not None and bias_v is not None:
        k, v = (
            cat([each, bias.reshape(num_heads, 1, depth).expand(batch, -1, -1, -1).to(each.dtype)], 2)
            for each, bias in ((k, bias_k), (v, bias_v))
        )
        mask = None if mask is None else _with_zero_at_end(mask, -1)
    if add_zero_attn:
        k, v = _with_zero_at_end(k, 2), _with_zero_at_end(v, 2)
        mask = None if mask is None else _with_zero_at_end(mask, -1)

    shares, chance = None, dropout_p if training else 0.0
    if need_weights:
        shares = (q * depth**-0.5) @ k.mT
        shares = dropout((shares if mask is None else shares + mask).softmax(-1), chance)
        mixed, shares = shares @ v, shares.mean(1) if average_attn_weights else shares
    else:
        mixed = scaled_dot_product_attention(q, k, v, mask, chance, is_causal)
    output = linear(mixed.permute(2, 0, 1, 3).flatten(2).contiguous(), out_proj_weight, out_proj_bias)
    if is_batched:
        return output, shares
    return output.squeeze(1), None if shares is None else shares.squeeze(0)
