"""LU factorisation, by Gaussian elimination with row exchanges.

As in LAPACK, one matrix holds both factors, without L's diagonal of ones, and `pivots[i]` is the row, counted
from 1, that step i exchanged with row i.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.tensor import Tensor
from gradwell.linalg.matrices import (
    Outs,
    by_columns,
    delivered,
    first_true,
    identity,
    info_layout,
    raise_failure,
    require_matrices,
    solution_layout,
    widened,
)
from gradwell.linalg.triangular import solve_triangular, substitute
from gradwell.ops.attach import deliver
from gradwell.ops.joining import cat
from gradwell.ops.on_host import OnHost, OnMatrices
from gradwell.ops.ranges import arange
from gradwell.ops.rearranging import broadcast_tensors

SINGULAR = "is singular: pivot {} is zero"


class Packed(NamedTuple):
    LU: Tensor
    pivots: Tensor


class PackedWithInfo(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


class Factors(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


def pivot_size(array: np.ndarray) -> np.ndarray:
    """What LAPACK compares to choose a pivot."""
    return np.abs(array.real) + np.abs(array.imag)


def eliminate(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The packed factors and the pivots. Halving the columns makes nearly all of it matrix products."""
    work, steps = widened(a).reshape(math.prod(a.shape[:-2]), *a.shape[-2:]), min(a.shape[-2:])
    batch, pivots = np.arange(len(work)), np.empty((len(work), steps), np.int32)

    def update(start: int, middle: int, stop: int) -> None:
        upper = work[:, start:middle, middle:stop]
        substitute(work[:, start:middle, start:middle], upper, unit=True)
        work[:, middle:, middle:stop] -= work[:, middle:, start:middle] @ upper

    def factor(start: int, stop: int) -> None:
        if (middle := (start + stop) // 2) > start:
            factor(start, middle)
            update(start, middle, stop)
            factor(middle, stop)
            return
        pivots[:, start] = rows = start + pivot_size(work[:, start:, start]).argmax(-1)
        work[batch, rows], work[:, start] = work[:, start].copy(), work[batch, rows]
        pivot = work[:, start, start, None]
        work[:, start + 1 :, start] /= np.where(pivot == 0, 1, pivot)

    if steps:
        factor(0, steps)
        update(0, steps, a.shape[-1])
    return work.reshape(a.shape), pivots.reshape(*a.shape[:-2], steps) + 1


def _order_layout(pivots: Layout, *, rows: int) -> Layout:
    if pivots.dtype is not dtypes.int32 or not pivots.ndim or pivots.shape[-1] > rows:
        raise RuntimeError(
            f"LU: {pivots.dtype.name} {pivots.shape} can't be the int32 pivots of {rows} rows."
        )
    return pivots.resized((*pivots.shape[:-1], rows), dtypes.int64)


def _row_order(pivots: np.ndarray, *, rows: int) -> np.ndarray:
    if ((pivots < 1) | (pivots > rows)).any():
        raise RuntimeError(f"LU: each pivot must be from 1 to {rows}, as linalg.lu_factor gives them.")
    count = math.prod(pivots.shape[:-1])
    batch, order = np.arange(count), np.tile(np.arange(rows), (count, 1))
    for step, others in enumerate(pivots.reshape(count, pivots.shape[-1]).T - 1):
        order[batch, others], order[:, step] = order[:, step].copy(), order[batch, others]
    return order.reshape(*pivots.shape[:-1], rows)


ROW_ORDER = OnHost("row_order", _order_layout, _row_order)  # the row of A that each row of L @ U is


def _exchanged(x: Tensor, pivots: Tensor, undoes: bool = False) -> Tensor:
    order = apply(ROW_ORDER, (pivots,), (x.shape[-2],))
    order = (order.argsort() if undoes else order).unsqueeze(-1)
    x, order = broadcast_tensors(x, order)
    return x.gather(-2, order)


def _triangles(packed: Tensor) -> tuple[Tensor, Tensor]:
    rows, steps = packed.shape[-2], min(packed.shape[-2:])
    return packed[..., :steps].tril(-1) + identity(packed, rows, steps), packed[..., :steps, :].triu()


def _factored_layouts(a: Layout, *, caller: str | None) -> tuple[Layout, Layout, Layout]:
    require_matrices("linalg.lu_factor", a)
    return by_columns(a, a.shape), a.resized((*a.shape[:-2], min(a.shape[-2:])), dtypes.int32), info_layout(a)


def _factor(a: np.ndarray, *, caller: str | None) -> tuple[np.ndarray, ...]:
    packed, pivots = eliminate(a)
    info = first_true(np.diagonal(packed, 0, -2, -1) == 0)
    raise_failure(caller, info, SINGULAR)
    return packed, pivots, info


def _gradient(grad: Tensor, packed: Tensor, pivots: Tensor) -> Tensor:
    """The leading square of A is L1 @ U1. Any further columns are L1 @ U2, and any further rows L2 @ U1."""
    size = min(packed.shape[-2:])
    (lower, upper), of_square = _triangles(packed[..., :size, :size]), grad[..., :size, :size]
    of_right, of_below = grad[..., :size, size:], grad[..., size:, :size]
    from_lower = lower.mH @ of_square.tril(-1) - of_right @ packed[..., :size, size:].mH
    from_upper = of_square.triu() @ upper.mH - packed[..., size:, :size].mH @ of_below
    columns = cat([from_lower.tril(-1) + from_upper.triu(), of_below], -2)
    columns = solve_triangular(upper.mH, columns, upper=False, left=False)
    top = solve_triangular(lower.mH, cat([columns[..., :size, :], of_right], -1), upper=True)
    whole = cat([top, columns[..., size:, :]], -2) if packed.shape[-2] > size else top
    return _exchanged(whole, pivots, undoes=True)


LU_FACTOR = OnMatrices(
    "lu_factor", _factored_layouts, _factor, [_gradient], results=("packed", "pivots", "info")
)


def _factored(A: Tensor, pivot: bool, caller: str | None) -> tuple[Tensor, Tensor, Tensor]:
    if not pivot:
        raise NotImplementedError("LU: the argument `pivot=False` isn't supported.")
    return apply(LU_FACTOR, (A,), (caller,))


def lu_factor(A: Tensor, *, pivot: bool = True, out: Outs = None) -> Packed:
    """The packed factors of `lu`, for `lu_solve`. A zero pivot raises LinAlgError."""
    return Packed(*delivered(_factored(A, pivot, "linalg.lu_factor")[:2], out))


def lu_factor_ex(
    A: Tensor, *, pivot: bool = True, check_errors: bool = False, out: Outs = None
) -> PackedWithInfo:
    """`lu_factor`, which gives the position of a zero pivot in `info`."""
    return PackedWithInfo(
        *delivered(_factored(A, pivot, "linalg.lu_factor_ex" if check_errors else None), out)
    )


def _require_pivots(name: str, packed: Tensor, pivots: Tensor) -> None:
    require_matrices(name, packed._layout)
    if pivots.shape != (*packed.shape[:-2], min(packed.shape[-2:])):
        raise RuntimeError(f"{name}: pivots of shape {tuple(pivots.shape)} don't fit {tuple(packed.shape)}.")


def unpacked(packed: Tensor, pivots: Tensor, has_data: bool = True, has_pivots: bool = True) -> Factors:
    """P, L and U. Those that aren't asked for are empty."""
    rows, permutation = packed.shape[-2], packed.new_empty(0)
    if has_pivots:
        _require_pivots("lu_unpack", packed, pivots)
        order = apply(ROW_ORDER, (pivots,), (rows,))
        permutation = (arange(rows, device=packed.device).unsqueeze(1) == order.unsqueeze(-2)).to(
            packed.dtype
        )
    return Factors(
        permutation, *(_triangles(packed) if has_data else (packed.new_empty(0), packed.new_empty(0)))
    )


def lu(A: Tensor, *, pivot: bool = True, out: Outs = None) -> Factors:
    """A permutation, a lower triangle with ones on its diagonal, and an upper one: `A = P @ L @ U`."""
    return Factors(*delivered(unpacked(*_factored(A, pivot, None)[:2]), out))


def _solved(packed: Tensor, pivots: Tensor, b: Tensor, is_transposed: bool) -> Tensor:
    solution_layout("linalg.lu_solve", packed._layout, b._layout)
    if is_transposed:
        halfway = solve_triangular(packed.mT, b, upper=False)
        return _exchanged(solve_triangular(packed.mT, halfway, upper=True, unitriangular=True), pivots, True)
    halfway = solve_triangular(packed, _exchanged(b, pivots), upper=False, unitriangular=True)
    return solve_triangular(packed, halfway, upper=True)


def lu_solve(
    LU: Tensor,
    pivots: Tensor,
    B: Tensor,
    *,
    left: bool = True,
    adjoint: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """`solve`, from what `lu_factor` gave. With `adjoint`, it is for that matrix's conjugate transpose."""
    _require_pivots("linalg.lu_solve", LU, pivots)
    result = _solved(LU.conj() if adjoint else LU, pivots, B if left else B.mT, bool(left) == bool(adjoint))
    return deliver(result if left else result.mT, out)
