"""Copies that set tensors into a larger one, or list their combinations."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Unpack

import numpy as np

from gradwell.core import dtypes
from gradwell.core.dtypes import Scalar, promote_types
from gradwell.core.shapes import integers
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import deliver, method
from gradwell.ops.creation import Options, empty, tensor
from gradwell.ops.joining import cat, stack
from gradwell.ops.rearranging import atleast_2d, diag_embed, meshgrid
from gradwell.ops.views import slice_along

__all__ = [
    "as_strided_scatter", "block_diag", "cartesian_prod", "combinations", "diagflat", "diagonal_scatter",
    "fill", "select_scatter", "slice_scatter", "tril_indices", "triu_indices", "vander",
]  # fmt: skip


def _write(name: str, part: Tensor, src: Tensor) -> None:
    if part.shape != src.shape:
        raise RuntimeError(f"{name}: src has shape {tuple(src.shape)}, and its place {tuple(part.shape)}.")
    part.copy_(src)


@method
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Tensor:
    """A copy with `src` in the place of `select(dim, index)`."""
    result = input.clone()
    _write("select_scatter", result.select(dim, index), src)
    return result


@method
def slice_scatter(
    input: Tensor,
    src: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """A copy with `src` in the place of the slice `start:end:step` of a dimension."""
    result = input.clone()
    _write("slice_scatter", slice_along(result, dim, slice(start, end, step)), src)
    return deliver(result, out)


@method
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A copy with `src` in the place of a diagonal."""
    result = input.clone()
    _write("diagonal_scatter", result.diagonal(offset, dim1, dim2), src)
    return result


@method
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Tensor:
    """A copy with `src` in the place of `as_strided(size, stride, storage_offset)`."""
    if input._layout.repeats_elements:
        input = input.clone()
    own = input.storage_offset()
    memory = input.as_strided((input._storage.nbytes() // input.itemsize,), (1,), 0).clone()
    part = memory.as_strided(size, stride, own if storage_offset is None else storage_offset)
    _write("as_strided_scatter", part, src)
    return memory.as_strided(input.shape, input.stride(), own)


def fill(input: Tensor, value: Scalar | Tensor) -> Tensor:
    """A copy with every element set to one value."""
    return input.clone().fill_(value)


@method
def fill_diagonal_(input: Tensor, fill_value: Scalar, wrap: bool = False) -> Tensor:
    """Set the elements whose indices are all equal. With `wrap`, a tall matrix starts again after a gap."""
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise RuntimeError(
            f"fill_diagonal_: expected a matrix or a cube, but got shape {tuple(input.shape)}."
        )
    for start in range(0, input.shape[0], input.shape[1] + 1) if wrap else (0,):
        part = input[start:]
        while part.ndim > 1:
            part = part.diagonal()
        part.fill_(fill_value)
    return input


@method
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The square matrix with all elements on one diagonal."""
    return diag_embed(input.flatten(), offset)


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with these along its diagonal, and zeros elsewhere. A vector counts as a row."""
    if not tensors:
        return empty(1, 0)
    if any(each.ndim > 2 for each in tensors):
        raise RuntimeError(f"block_diag: expected matrices, but got {[tuple(x.shape) for x in tensors]}.")
    blocks = atleast_2d(tensors)
    shape = [sum(each.shape[dim] for each in blocks) for dim in (0, 1)]
    result = blocks[0].new_zeros(shape, dtype=reduce(promote_types, (each.dtype for each in blocks)))
    row = column = 0
    for block in blocks:
        result.narrow(0, row, block.shape[0]).narrow(1, column, block.shape[1]).copy_(block)
        row, column = row + block.shape[0], column + block.shape[1]
    return result


def _require_vectors(name: str, *tensors: Tensor) -> None:
    if any(each.ndim != 1 for each in tensors):
        raise RuntimeError(f"{name}: expected vectors, but got {[tuple(x.shape) for x in tensors]}.")


def cartesian_prod(*tensors: Tensor) -> Tensor:
    """A row for each way to take one element from each vector. A single vector stays as it is."""
    _require_vectors("cartesian_prod", *tensors)
    return tensors[0] if len(tensors) == 1 else stack(meshgrid(*tensors), -1).flatten(0, -2)


def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each way to choose `r` elements of a vector, in the order of `itertools.combinations`."""
    _require_vectors("combinations", input)
    if operator.index(r) < 0:
        raise RuntimeError(f"combinations: r can't be negative, and it is {r}.")
    if not r:
        return input.new_empty(0)
    size = operator.index(input.shape[0])
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    count = math.comb(size + r - 1 if with_replacement else size, r)
    places = np.fromiter(itertools.chain.from_iterable(choose(range(size), r)), np.int64, count * r)
    return input[tensor(places.reshape(count, r), device=input.device)]


def powers_of(x: Tensor, count: int) -> Tensor:
    """The powers from 0 to `count - 1`, as a new last dimension. Integers become int64."""
    factors = cat([x.new_ones((*x.shape, 1)), x.unsqueeze(-1).expand(*x.shape, max(count - 1, 0))], -1)
    return factors[..., :count].cumprod(-1)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """The matrix whose `N` columns are powers of a vector, down to the power 0 unless `increasing`."""
    _require_vectors("vander", x)
    if N is not None and N < 0:
        raise RuntimeError(f"vander: N can't be negative, and it is {N}.")
    powers = powers_of(x, x.shape[0] if N is None else N)
    return powers if increasing else powers.flip(1)


def _triangle_indices(name: str, row: int, col: int, offset: int, options: Options) -> Tensor:
    row, col, offset = integers((row, col, offset))
    if row < 0 or col < 0:
        raise RuntimeError(f"{name}: the sizes can't be negative, and they are {row} and {col}.")
    dtype = options.get("dtype") or dtypes.int64
    if dtype not in (dtypes.int32, dtypes.int64):
        raise NotImplementedError(f"{name} is not implemented for {dtype.name}: it gives int32 or int64.")
    indices = getattr(np, name)(int(row), max(-int(row), min(int(offset), int(col))), int(col))
    options["dtype"] = dtype
    return tensor(np.stack(indices), **options)


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, and below them the columns, of the elements that `tril` keeps of a matrix."""
    return _triangle_indices("tril_indices", row, col, offset, options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, and below them the columns, of the elements that `triu` keeps of a matrix."""
    return _triangle_indices("triu_indices", row, col, offset, options)
