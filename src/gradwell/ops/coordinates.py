"""From flat positions to coordinates."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gradwell.core import dtypes
from gradwell.core.shapes import has_negative, integers
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import deliver, method
from gradwell.ops.comparison import where
from gradwell.ops.joining import stack
from gradwell.ops.ranges import arange
from gradwell.ops.searching import searchsorted

__all__ = ["nonzero_static", "unravel_index"]


def unravel_index(indices: Tensor, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """The coordinates, one tensor for each dimension, of these positions in a flattened tensor of this shape.

    >>> gw.unravel_index(gw.tensor([5]), (2, 3))
    (tensor([1]), tensor([2]))
    """
    sizes = integers((shape,))
    if indices.dtype.category != dtypes.int64.category:
        raise TypeError(f"unravel_index: expected integer indices, but got {indices.dtype.name}.")
    if has_negative(sizes):
        raise ValueError(f"unravel_index: the shape {sizes} has a negative size.")
    return tuple(indices.long() // math.prod(sizes[dim + 1 :]) % size for dim, size in enumerate(sizes))


@method
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1, out: Tensor | None = None) -> Tensor:
    """`nonzero`, cut or filled to `size` rows. Its shape doesn't depend on data, so a graph can hold it."""
    if size < 0:
        raise RuntimeError(f"nonzero_static: the size must not be negative, and it is {size}.")
    if not input.ndim or not input.numel():
        return deliver(input.new_full((size, input.ndim), fill_value, dtype=dtypes.int64), out)
    counts = (input != 0).flatten().cumsum(0)
    positions = searchsorted(counts, arange(size, device=input.device), right=True)
    rows = stack(unravel_index(positions, input.shape), 1)
    return deliver(where(positions.unsqueeze(1) < input.numel(), rows, fill_value), out)
