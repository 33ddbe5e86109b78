"""Functions of pairs of vectors: distances, and bilinear forms."""

from __future__ import annotations

import math

from gradwell.core.dtypes import int64
from gradwell.core.tensor import Tensor
from gradwell.ops.checks import require_floats, require_one_dtype
from gradwell.ops.matmul import linear
from gradwell.ops.ranges import arange
from gradwell.ops.statistics import vector_norm

__all__ = ["bilinear", "pairwise_distance", "pdist"]


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The norm of order `p` of `x1 - x2 + eps`, along the last dimension."""
    return vector_norm(x1 - x2 + eps, p, -1, keepdim)


def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The distance in the norm of order `p` between rows i and j of a matrix, for each i < j in order."""
    require_floats("pdist", input._layout)
    if input.ndim != 2 or not p >= 0:
        raise RuntimeError(f"pdist: expected a matrix and p >= 0, but got {tuple(input.shape)} and {p}.")
    count = input.shape[0]
    rows = arange(count, dtype=int64, device=input.device)
    starts = rows * (2 * count - 1 - rows) // 2  # where each row's pairs begin
    pairs = arange(count * (count - 1) // 2, dtype=int64, device=input.device)
    begun = pairs.new_zeros(pairs.shape[0] + 1).index_fill(0, starts, 1)
    first = begun[:-1].cumsum(0) - 1
    second = pairs - starts[first] + first + 1
    differences = input.index_select(0, first) - input.index_select(0, second)
    return vector_norm(differences, p if input.shape[1] != 0 else 1, 1)


def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output k, over the inputs' last dimensions."""
    require_one_dtype("bilinear", input1._layout, input2._layout, weight._layout)
    fits = input1.ndim == input2.ndim > 0 and input1.shape[:-1] == input2.shape[:-1]
    if not fits or weight.shape[1:] != (input1.shape[-1], input2.shape[-1]):
        raise RuntimeError(
            f"bilinear: expected (..., I), (..., J) and a weight of (outputs, I, J), but got "
            f"{tuple(input1.shape)}, {tuple(input2.shape)} and {tuple(weight.shape)}."
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"bilinear: {weight.shape[0]} outputs can't have a bias of {tuple(bias.shape)}.")
    batch = input1.shape[:-1]
    halves = linear(input2, weight.flatten(0, 1)).view(math.prod(batch), *weight.shape[:2])
    result = (halves @ input1.reshape(math.prod(batch), weight.shape[1], 1)).view(*batch, weight.shape[0])
    return result if bias is None else result + bias
