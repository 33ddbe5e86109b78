"""The LDL factorisation of symmetric or Hermitian matrices, with Bunch and Kaufman's pivots.

It is packed as LAPACK packs it. `pivots[i]` is the row, counted from 1, that was exchanged with row i. For a
2x2 block of D both entries are negative, and name the row that was exchanged with its second.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.tensor import Tensor
from gradwell.linalg.elimination import SINGULAR, pivot_size
from gradwell.linalg.matrices import (
    Outs,
    by_columns,
    delivered,
    info_layout,
    raise_failure,
    require_square,
    solution_layout,
    widened,
)
from gradwell.ops.attach import deliver
from gradwell.ops.on_host import OnHost

_THRESHOLD = (1 + 17**0.5) / 8  # which bounds the growth of elements best (Bunch and Kaufman, 1977)


class Packed(NamedTuple):
    LD: Tensor
    pivots: Tensor


class PackedWithInfo(NamedTuple):
    LD: Tensor
    pivots: Tensor
    info: Tensor


def _mirrored(a: np.ndarray, hermitian: bool) -> np.ndarray:
    return a.T.conj() if hermitian else a.T


def _completed(a: np.ndarray, hermitian: bool) -> np.ndarray:
    return np.tril(a) + _mirrored(np.tril(a, -1), hermitian)


def _inverse(block: np.ndarray) -> np.ndarray:
    return 1 / block if len(block) == 1 else np.linalg.inv(block)


def _choose_pivot(rest: np.ndarray) -> tuple[int, int]:
    """The width of the next block, and the row that becomes its last."""
    column = pivot_size(rest[:, 0])
    if len(rest) == 1 or not column[0] < _THRESHOLD * column[1:].max():
        return 1, 0
    row = 1 + int(column[1:].argmax())
    largest = np.delete(pivot_size(rest[row]), row).max()
    if column[0] * largest >= _THRESHOLD * column[row] ** 2:
        return 1, 0
    return 1 if pivot_size(rest[row, row]) >= _THRESHOLD * largest else 2, row


def _factor_one(a: np.ndarray, hermitian: bool) -> tuple[np.ndarray, list[int], int]:
    work, pivots, info = _completed(widened(a), hermitian), list[int](), 0
    while (start := len(pivots)) < len(a):
        rest = work[start:, start:]
        width, row = _choose_pivot(rest)
        pair = [width - 1, row]
        rest[pair] = rest[pair[::-1]]
        rest[:, pair] = rest[:, pair[::-1]]
        pivots += [start + row + 1] if width == 1 else [-(start + row + 1)] * 2
        if not rest[:, 0].any():
            info = info or start + 1
            continue
        rest[width:, :width] = rest[width:, :width] @ _inverse(rest[:width, :width])
        rest[width:, width:] -= rest[width:, :width] @ rest[:width, width:]
    return np.tril(work), pivots, info


def _factor(a: np.ndarray, *, hermitian: bool, caller: str | None) -> tuple[np.ndarray, ...]:
    packed, pivots, info = np.empty_like(a), np.empty(a.shape[:-1], int), np.empty(a.shape[:-2], int)
    for at in np.ndindex(info.shape):
        packed[at], pivots[at], info[at] = _factor_one(a[at], hermitian)
    raise_failure(caller, info, SINGULAR)
    return packed, pivots, info


def _factored_layouts(a: Layout, *, hermitian: bool, caller: str | None) -> tuple[Layout, Layout, Layout]:
    require_square("linalg.ldl_factor", a)
    return by_columns(a, a.shape), a.resized(a.shape[:-1], dtypes.int32), info_layout(a)


def _blocks(pivots: np.ndarray) -> Iterator[tuple[slice, list[int]]]:
    """The rows of each block of D, and the two that were exchanged before it."""
    start = 0
    while start < len(pivots):
        stop, row = start + 1 + int(pivots[start] < 0), abs(int(pivots[start]))
        if not 0 < row <= len(pivots) or stop > len(pivots):
            raise RuntimeError(f"linalg.ldl_solve: pivot {start} is not one that linalg.ldl_factor gives.")
        yield slice(start, stop), [stop - 1, row - 1]
        start = stop


def _solve_one(packed: np.ndarray, pivots: np.ndarray, x: np.ndarray, hermitian: bool) -> None:
    blocks = list(_blocks(pivots))
    for rows, pair in blocks:
        x[pair] = x[pair[::-1]]
        x[rows.stop :] -= packed[rows.stop :, rows] @ x[rows]
        x[rows] = _inverse(_completed(packed[rows, rows], hermitian)) @ x[rows]
    for rows, pair in reversed(blocks):
        x[rows] -= _mirrored(packed[rows.stop :, rows], hermitian) @ x[rows.stop :]
        x[pair] = x[pair[::-1]]


def _solve(packed: np.ndarray, pivots: np.ndarray, b: np.ndarray, *, hermitian: bool) -> np.ndarray:
    batch = np.broadcast_shapes(packed.shape[:-2], b.shape[:-2])
    x, packed = (widened(np.broadcast_to(each, batch + each.shape[-2:])) for each in (b, packed))
    for at in np.ndindex(batch):
        _solve_one(packed[at], np.broadcast_to(pivots, packed.shape[:-1])[at], x[at], hermitian)
    return x


def _solved_layout(packed: Layout, pivots: Layout, b: Layout, *, hermitian: bool) -> Layout:
    if pivots.shape != packed.shape[:-1] or pivots.dtype.category != 1:
        raise RuntimeError(
            f"linalg.ldl_solve: {pivots.dtype.name} {pivots.shape} can't be pivots of {packed.shape}."
        )
    return solution_layout("linalg.ldl_solve", packed, b)


LDL_FACTOR = OnHost("ldl_factor", _factored_layouts, _factor, results=("packed", "pivots", "info"))
LDL_SOLVE = OnHost("ldl_solve", _solved_layout, _solve)


def ldl_factor(A: Tensor, *, hermitian: bool = False, out: Outs = None) -> Packed:
    """The packed factors for `ldl_solve`, from the lower triangle of `A`. They have no gradient."""
    return Packed(*delivered(apply(LDL_FACTOR, (A,), (bool(hermitian), "linalg.ldl_factor"))[:2], out))


def ldl_factor_ex(
    A: Tensor, *, hermitian: bool = False, check_errors: bool = False, out: Outs = None
) -> PackedWithInfo:
    """`ldl_factor`, which gives the position of a zero pivot in `info`."""
    caller = "linalg.ldl_factor_ex" if check_errors else None
    return PackedWithInfo(*delivered(apply(LDL_FACTOR, (A,), (bool(hermitian), caller)), out))


def ldl_solve(
    LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False, out: Tensor | None = None
) -> Tensor:
    """`solve`, from what `ldl_factor` gave. It has no gradient."""
    return deliver(apply(LDL_SOLVE, (LD, pivots, B), (bool(hermitian),)), out)
