"""The distinct elements or slices of a tensor. How many there are depends on data, so no graph has these."""

from __future__ import annotations

from typing import Any

from gradwell.core import dtypes
from gradwell.core.modes import modes
from gradwell.core.shapes import wrap_dim
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import method
from gradwell.ops.joining import cat

__all__ = ["unique", "unique_consecutive"]

_LEAST_TO_COUNT = 4096  # elements; fewer are sorted in less time than it takes to ask their range


def _after_first(differs: Tensor, length: int) -> Tensor:
    """Where runs start, from where each element differs from the one before it."""
    return cat([differs.new_ones(*differs.shape[:-1], min(length, 1)), differs], -1)


def _lexical_order(rows: Tensor) -> Tensor:
    """The stable order of a matrix's rows. Each round ranks the columns, and merges them in pairs."""
    keys, count = rows.detach().T, len(rows)
    while len(keys) > 1:
        values, order = keys.sort()
        rising = _after_first(values[:, 1:] != values[:, :-1], count).cumsum(-1)
        ranks = rising.scatter(-1, order, rising)
        ranks = cat([ranks, ranks[-1:]]) if len(ranks) % 2 else ranks
        keys = ranks[0::2] * (count + 1) + ranks[1::2]
    return keys[0].argsort()


def _slices(name: str, input: Tensor, dim: int) -> Tensor:
    if not input.ndim:
        raise IndexError(f"{name}: a 0-d tensor has no dimension {dim}.")
    slices = input.movedim(wrap_dim(dim, input.ndim), 0)
    if 0 in slices.shape[1:]:
        raise RuntimeError(f"{name}: the shape {tuple(input.shape)} has no elements apart from dim={dim}.")
    return slices


def _distinct(name: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool) -> Any:
    items, order = input.flatten() if dim is None else _slices(name, input, dim), None
    count = len(items)
    if name == "unique" and items.ndim == 1:
        items, order = items.sort()
    elif name == "unique":
        order = _lexical_order(items.flatten(1))
        items = items.index_select(0, order)
    differs = items[1:] != items[:-1]
    is_first = _after_first(differs if items.ndim == 1 else differs.flatten(1).any(1), count)
    starts = is_first.nonzero().flatten()
    values = items.index_select(0, starts)
    results = [values if dim is None else values.movedim(0, dim)]
    if return_inverse:
        runs = is_first.cumsum(0, dtype=dtypes.int64) - 1
        inverse = runs if order is None else runs.scatter(0, order, runs)
        results.append(inverse.view(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(cat([starts, starts.new_full((1,), count)])[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


def _by_counting(input: Tensor, low: int, return_inverse: bool, return_counts: bool) -> Any:
    """Integers of a narrow range, such as labels, need no sort."""
    places = input.flatten().long() - low
    counts = places.bincount()
    present = counts.nonzero().flatten()
    results = [(present + low).to(input.dtype)]
    if return_inverse:
        results.append(((counts > 0).cumsum(0) - 1).index_select(0, places).view(input.shape))
    if return_counts:
        results.append(counts.index_select(0, present))
    return tuple(results) if len(results) > 1 else results[0]


@method
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along `dim`, in order whatever `sorted` is. Each NaN is distinct.

    `return_inverse` adds where each original is among them, and `return_counts` how often each occurs.

    >>> gw.tensor([3, 1, 3]).unique(return_counts=True)
    (tensor([1, 3]), tensor([1, 2]))
    """
    if (
        dim is None
        and input.dtype.category == 1
        and input.is_cpu
        and not modes.interceptors
        and input.numel() >= _LEAST_TO_COUNT
    ):
        low, high = input.amin().item(), input.amax().item()
        if high - low < input.numel():
            return _by_counting(input, low, return_inverse, return_counts)
    return _distinct("unique", input, dim, return_inverse, return_counts)


@method
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """The first of each run of equal elements, or of equal slices along `dim`. Otherwise like `unique`."""
    return _distinct("unique_consecutive", input, dim, return_inverse, return_counts)
