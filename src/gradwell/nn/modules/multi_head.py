"""Multi-head attention as a layer."""

from __future__ import annotations

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
from gradwell.core.tensor import Tensor
from gradwell.nn import functional as F
from gradwell.nn import init
from gradwell.nn.modules.layer import new_parameter
from gradwell.nn.modules.linear import NonDynamicallyQuantizableLinear
from gradwell.nn.modules.module import Module

__all__ = ["MultiheadAttention"]


class MultiheadAttention(Module):
    """Attention of queries (L, N, E) to keys and values (S, N, ...), or with `batch_first` (N, L, E).

    Returns the output and the weights. Pass `need_weights=False` for the fused kernel, which never stores
    them. A mask is added to the scores, or if bool is True where attention is forbidden.

    >>> x = gw.ones(5, 2, 8)
    >>> [tuple(each.shape) for each in gw.nn.MultiheadAttention(8, 4)(x, x, x)]
    [(5, 2, 8), (2, 5, 5)]
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(f"MultiheadAttention: {embed_dim=} and {num_heads=} must be positive.")
        if embed_dim % num_heads:
            raise AssertionError(f"MultiheadAttention: {embed_dim=} must be divisible by {num_heads=}.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = (embed_dim if size is None else size for size in (kdim, vdim))
        self.dropout, self.batch_first, self.add_zero_attn = dropout, batch_first, add_zero_attn
        joint = self._qkv_same_embed_dim = self.kdim == self.vdim == embed_dim
        for name, shape, wanted in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), joint),
            ("q_proj_weight", (embed_dim, embed_dim), not joint),
            ("k_proj_weight", (embed_dim, self.kdim), not joint),
            ("v_proj_weight", (embed_dim, self.vdim), not joint),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(name, new_parameter(shape, device, dtype, wanted))
        self.out_proj = NonDynamicallyQuantizableLinear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for fill, tensors in (
            (
                init.xavier_uniform_,
                (self.in_proj_weight, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight),
            ),
            (init.zeros_, (self.in_proj_bias, self.out_proj.bias)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
        ):
            for tensor in tensors:
                if tensor is not None:
                    fill(tensor)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        swaps = self.batch_first and query.ndim == 3
        if swaps and query is key and key is value:  # staying one tensor, they are projected together
            query = key = value = query.transpose(0, 1)
        elif swaps:
            query, key, value = (each.transpose(0, 1) for each in (query, key, value))
        output, weights = F.multi_head_attention_forward(
            query, key, value, self.embed_dim, self.num_heads, self.in_proj_weight, self.in_proj_bias,
            self.bias_k, self.bias_v, self.add_zero_attn, self.dropout, self.out_proj.weight,
            self.out_proj.bias, self.training, key_padding_mask, need_weights, attn_mask,
            not self._qkv_same_embed_dim, self.q_proj_weight, self.k_proj_weight, self.v_proj_weight,
            average_attn_weights=average_attn_weights, is_causal=is_causal,
        )  # fmt: skip
        return output.transpose(0, 1) if swaps else output, weights
