"""Square systems and inverses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.tensor import Tensor
from gradwell.linalg.elimination import SINGULAR, eliminate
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
from gradwell.ops.on_host import OnMatrices


class Solution(NamedTuple):
    result: Tensor
    info: Tensor


class Inverse(NamedTuple):
    inverse: Tensor
    info: Tensor


def _solved_layouts(a: Layout, b: Layout, *, caller: str | None) -> tuple[Layout, Layout]:
    return solution_layout("linalg.solve", a, b), info_layout(a)


def _solve(a: np.ndarray, b: np.ndarray, *, caller: str | None) -> tuple[np.ndarray, np.ndarray | int]:
    try:
        return np.linalg.solve(a, b), 0
    except np.linalg.LinAlgError:  # which tells neither the matrix nor the pivot
        is_singular = np.linalg.slogdet(widened(a)).sign == 0
    pivots = np.abs(np.diagonal(eliminate(a)[0], 0, -2, -1))
    info = (pivots.argmin(-1) + 1) * is_singular
    raise_failure(caller, info, SINGULAR)
    skipped = is_singular[..., None, None]
    return np.where(skipped, np.nan, np.linalg.solve(np.where(skipped, np.eye(a.shape[-1]), a), b)), info


def _solve_gradients(
    grad: Tensor, a: Tensor, result: Tensor, needs: Sequence[bool]
) -> tuple[Tensor | None, Tensor]:
    of_b = apply(SOLVE, (a.mH, grad), (None,))[0]
    return -of_b @ result.mH if needs[0] else None, of_b


SOLVE = OnMatrices("solve", _solved_layouts, _solve, _solve_gradients, results=("result", "info"))


def _inverse_layouts(a: Layout, *, caller: str | None) -> tuple[Layout, Layout]:
    require_square("linalg.inv", a)
    return by_columns(a, a.shape), info_layout(a)


INVERSE = OnMatrices(
    "inv",
    _inverse_layouts,
    lambda a, caller: _solve(a, np.eye(a.shape[-1]), caller=caller),
    [lambda grad, result: -result.mH @ grad @ result.mH],
    results=("result", "info"),
)


def holds_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether the right side is a vector, or one vector for each matrix."""
    return B.ndim == 1 or (B.ndim == A.ndim - 1 and B.shape == A.shape[:-1])


def _solution(A: Tensor, B: Tensor, left: bool, caller: str | None) -> Solution:
    require_square("linalg.solve", A._layout)
    if holds_vectors(A, B):
        if not left:
            raise RuntimeError(f"linalg.solve: with left=False, B must hold matrices, not {tuple(B.shape)}.")
        result, info = apply(SOLVE, (A, B.unsqueeze(-1)), (caller,))
        return Solution(result.squeeze(-1), info)
    result, info = apply(SOLVE, (A, B) if left else (A.mT, B.mT), (caller,))
    return Solution(result if left else result.mT, info)


def solve(A: Tensor, B: Tensor, *, left: bool = True, out: Tensor | None = None) -> Tensor:
    """X in `A @ X = B`, or in `X @ A = B` unless `left`. A singular `A` raises LinAlgError.

    >>> gw.linalg.solve(gw.tensor([[2.0, 0.0], [1.0, 1.0]]), gw.tensor([4.0, 5.0]))
    tensor([2., 3.])
    """
    return deliver(_solution(A, B, left, "linalg.solve").result, out)


def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False, out: Outs = None
) -> Solution:
    """`solve`, where a singular matrix gives NaN, and the position of its zero pivot in `info`."""
    return Solution(*delivered(_solution(A, B, left, "linalg.solve_ex" if check_errors else None), out))


def inv(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse. A singular matrix raises LinAlgError."""
    return deliver(apply(INVERSE, (A,), ("linalg.inv",))[0], out)


def inv_ex(A: Tensor, *, check_errors: bool = False, out: Outs = None) -> Inverse:
    """`inv`, where a singular matrix gives NaN, and the position of its zero pivot in `info`."""
    return Inverse(*delivered(apply(INVERSE, (A,), ("linalg.inv_ex" if check_errors else None,)), out))


def _as_square(name: str, A: Tensor, rows: int) -> Tensor:
    """The matrix whose rows are the first dimensions, and whose columns are the others."""
    size = math.prod(A.shape[:rows])
    if size != math.prod(A.shape[rows:]):
        raise RuntimeError(
            f"{name}: the shapes {tuple(A.shape[:rows])} and {tuple(A.shape[rows:])} differ in their number "
            "of elements, so they make no square matrix."
        )
    return A.reshape(size, size)


def tensorinv(A: Tensor, ind: int = 2, *, out: Tensor | None = None) -> Tensor:
    """The inverse under `tensordot`, where the first `ind` dimensions stand for a matrix's rows."""
    if ind < 1:
        raise RuntimeError(f"linalg.tensorinv: ind must be positive, and it is {ind}.")
    return deliver(inv(_as_square("linalg.tensorinv", A, ind)).reshape(A.shape[ind:] + A.shape[:ind]), out)


def tensorsolve(
    A: Tensor, B: Tensor, dims: Sequence[int] | None = None, *, out: Tensor | None = None
) -> Tensor:
    """X in `tensordot(A, X, X.ndim) = B`. First the dimensions `dims` of `A` are moved to its end."""
    if dims is not None:
        A = A.movedim(dims, tuple(range(-len(dims), 0)))
    return deliver(
        solve(_as_square("linalg.tensorsolve", A, B.ndim), B.flatten()).reshape(A.shape[B.ndim :]), out
    )
