"""Cholesky's factorisation."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.tensor import Tensor
from gradwell.linalg.matrices import (
    Outs,
    by_columns,
    delivered,
    first_true,
    hermitian_from_lower,
    info_layout,
    raise_failure,
    require_square,
    solution_layout,
    widened,
)
from gradwell.linalg.triangular import solve_triangular, solved_by_substitution
from gradwell.ops.attach import deliver
from gradwell.ops.on_host import OnMatrices


class Factor(NamedTuple):
    L: Tensor
    info: Tensor


def _factor_layouts(a: Layout, *, caller: str | None) -> tuple[Layout, Layout]:
    require_square("linalg.cholesky", a)
    return by_columns(a, a.shape), info_layout(a)


def _column_by_column(a: np.ndarray) -> np.ndarray:
    """The factor, with NaN from the column on at which a matrix fails."""
    lower = np.tril(widened(a))
    for at in range(a.shape[-1]):
        column = lower[..., at:, at, None]
        column -= lower[..., at:, :at] @ lower[..., at, :at, None].conj()
        column /= np.sqrt(column[..., :1, :].real)
    return lower


def _factor(a: np.ndarray, *, caller: str | None) -> tuple[np.ndarray, np.ndarray]:
    try:
        lower = np.linalg.cholesky(a)
    except np.linalg.LinAlgError:  # which tells neither the matrix nor the column
        lower = _column_by_column(a)
    info = first_true(~(np.diagonal(lower, 0, -2, -1).real > 0))
    raise_failure(caller, info, "is not positive-definite: its leading minor of order {} isn't")
    return lower, info


def _gradient(grad: Tensor, lower: Tensor) -> Tensor:
    """It is Hermitian, as A is taken to be."""
    halfway = solve_triangular(lower.mH, hermitian_from_lower(lower.mH @ grad) / 2, upper=True)
    return solve_triangular(lower, halfway, upper=False, left=False)


CHOLESKY = OnMatrices("cholesky", _factor_layouts, _factor, [_gradient], results=("lower", "info"))


def _solve(lower: np.ndarray, b: np.ndarray) -> np.ndarray:
    halfway = solved_by_substitution(lower, b, upper=False, unit=False)
    return solved_by_substitution(lower.conj().mT, halfway, upper=True, unit=False)


def _solve_gradients(grad: Tensor, lower: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
    """As in PyTorch, the factor's is that through `L @ L.mH`, so its zeros have gradients too."""
    of_b = apply(CHOLESKY_SOLVE, (lower, grad))
    of_product = of_b @ result.mH
    return -(of_product + of_product.mH) @ (lower - lower.detach().triu(1)), of_b


CHOLESKY_SOLVE = OnMatrices(
    "cholesky_solve", lambda lower, b: solution_layout("cholesky_solve", lower, b), _solve, _solve_gradients
)


def _factored(A: Tensor, upper: bool, caller: str | None) -> Factor:
    require_square("linalg.cholesky", A._layout)
    lower, info = apply(CHOLESKY, (A.mH if upper else A,), (caller,))
    return Factor(lower.mH if upper else lower, info)


def cholesky(A: Tensor, *, upper: bool = False, out: Tensor | None = None) -> Tensor:
    """The lower triangle L with `L @ L.mH = A`, or with `upper` its adjoint. That triangle of `A` is read.

    A matrix that isn't positive-definite raises LinAlgError.
    """
    return deliver(_factored(A, upper, "linalg.cholesky").L, out)


def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False, out: Outs = None) -> Factor:
    """`cholesky`, which gives in `info` the order of the first minor that isn't positive-definite."""
    return Factor(*delivered(_factored(A, upper, "linalg.cholesky_ex" if check_errors else None), out))
