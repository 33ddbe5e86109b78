"""Triangular systems, which the gradients of most factorisations come down to."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.tensor import Tensor
from gradwell.linalg.matrices import solution_layout, widened
from gradwell.ops.attach import deliver
from gradwell.ops.on_host import OnMatrices


def substitute(lower: np.ndarray, b: np.ndarray, unit: bool) -> None:
    """Forward substitution, in place in `b`. Halving makes nearly all of it matrix products."""
    if half := lower.shape[-1] // 2:
        substitute(lower[..., :half, :half], b[..., :half, :], unit)
        b[..., half:, :] -= lower[..., half:, :half] @ b[..., :half, :]
        substitute(lower[..., half:, half:], b[..., half:, :], unit)
    elif not unit:
        b /= lower


def _solved_layout(a: Layout, b: Layout, *, upper: bool, unit: bool) -> Layout:
    return solution_layout("linalg.solve_triangular", a, b)


def solved_by_substitution(a: np.ndarray, b: np.ndarray, *, upper: bool, unit: bool) -> np.ndarray:
    if upper:  # which is a lower system, read from its end
        return solved_by_substitution(a[..., ::-1, ::-1], b[..., ::-1, :], upper=False, unit=unit)[
            ..., ::-1, :
        ]
    x = widened(np.broadcast_to(b, np.broadcast_shapes(a.shape[:-2], b.shape[:-2]) + b.shape[-2:]))
    substitute(widened(a), x, unit)
    return x


def _gradients(
    grad: Tensor, a: Tensor, result: Tensor, needs: Sequence[bool], upper: bool, unit: bool
) -> tuple[Tensor | None, Tensor]:
    of_b = solve_triangular(a.mH, grad, upper=not upper, unitriangular=unit)
    if not needs[0]:
        return None, of_b
    of_a = -of_b @ result.mH
    return of_a.triu(int(unit)) if upper else of_a.tril(-unit), of_b


SOLVE_TRIANGULAR = OnMatrices("solve_triangular", _solved_layout, solved_by_substitution, _gradients)


def solve_triangular(
    A: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """X in `A @ X = B`, or in `X @ A = B` unless `left`. Only one triangle of `A` is read.

    With `unitriangular`, its diagonal counts as ones. A zero on the diagonal gives infinities or NaN.
    """
    if not left and min(A.ndim, B.ndim) >= 2:
        return deliver(solve_triangular(A.mT, B.mT, upper=not upper, unitriangular=unitriangular).mT, out)
    return deliver(apply(SOLVE_TRIANGULAR, (A, B), (bool(upper), bool(unitriangular))), out)
