"""The cross-entropy of a linear layer's logits, which need never all be in memory at once."""

from __future__ import annotations

from dataclasses import dataclass

from gradwell.core.autograd.checkpoint import checkpoint
from gradwell.core.dtypes import DType
from gradwell.core.tensor import Tensor
from gradwell.ops.checks import unsupported
from gradwell.ops.classification import cross_entropy, target_weights
from gradwell.ops.joining import cat
from gradwell.ops.losses import chosen_reduction, reduce_losses
from gradwell.ops.matmul import linear

_CHUNK_ROWS = 1024


@dataclass
class LinearCrossEntropyOptions:
    """Asks for logits to be made `batch_chunk_size` rows at a time, and made again for the gradient.

    `allow_retain_graph`, `chunking_method` and `acc_policy` pick among PyTorch's ways. Here there is one.
    """

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: DType | None = None


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: LinearCrossEntropyOptions | None = None,
) -> Tensor:
    """`cross_entropy` of the logits that a weight of (classes, ..., features) makes of the input."""
    name, outputs = "linear_cross_entropy", linear_weight.shape[:-1]
    if not outputs or input.ndim not in ((1, 2) if len(outputs) == 1 else (2,)):
        raise RuntimeError(
            f"{name}: expected an input of (batch, features) and a weight of (classes, ..., features), or a "
            f"vector and a matrix, but got {tuple(input.shape)} and {tuple(linear_weight.shape)}."
        )
    if linear_bias is not None and linear_bias.shape != outputs:
        raise RuntimeError(f"{name}: expected a bias of {tuple(outputs)}, not {tuple(linear_bias.shape)}.")
    ignored = -100 if ignore_index is None else ignore_index

    def loss(rows: Tensor, wanted: Tensor, reduction: str) -> Tensor:
        bias = None if linear_bias is None else linear_bias.flatten()
        logits = linear(rows, linear_weight.flatten(0, -2), bias).unflatten(-1, outputs)
        return cross_entropy(logits, wanted, weight, None, ignored, None, reduction, label_smoothing)

    if options is None:
        return loss(input, target, reduction)
    unsupported(name, acc_dtype=options.acc_dtype)
    size, reduction = options.batch_chunk_size or _CHUNK_ROWS, chosen_reduction(None, None, reduction)
    if input.ndim == 1 or len(input) <= size:
        return loss(input, target, reduction)
    chunks = zip(input.split(size), target.split(size), strict=True)
    losses = cat([checkpoint(loss, *chunk, "none", use_reentrant=False) for chunk in chunks])
    if reduction == "mean" and not target.is_floating_point():
        return losses.sum() / target_weights(input, target, weight, ignored)[2].sum()
    return reduce_losses(losses, reduction)
