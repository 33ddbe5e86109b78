"""Ranks, pseudo-inverses and least squares, which count small singular values as zero."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.shapes import broadcast
from gradwell.core.tensor import Tensor
from gradwell.linalg.matrices import Outs, converged, delivered, require_matrices, require_square, widened
from gradwell.linalg.singular_values import svdvals
from gradwell.linalg.solving import holds_vectors
from gradwell.ops.attach import deliver
from gradwell.ops.on_host import OnHost

Tolerance = float | Tensor | None
_DRIVERS = ("gels", "gelsy", "gelsd", "gelss")


class Fit(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


def _batch(name: str, a: Layout, tolerances: tuple[Any, ...], hermitian: bool) -> tuple[int, ...]:
    (require_square if hermitian else require_matrices)(name, a)
    return broadcast(name, [a.shape[:-2], *(each.shape for each in tolerances if isinstance(each, Layout))])


def _counted(a: np.ndarray, values: np.ndarray, atol: Any, rtol: Any) -> np.ndarray:
    """Which singular values are above both tolerances."""
    atol = np.asarray(0 if atol is None else atol)
    rtol = np.where(atol > 0, 0, np.finfo(a.dtype).eps * max(a.shape[-2:])) if rtol is None else rtol
    return values > np.maximum(atol, rtol * values.max(-1, initial=0))[..., None]


def _decomposed(name: str, a: np.ndarray, has_vectors: bool, hermitian: bool) -> Any:
    return converged(
        name, np.linalg.svd, widened(np.tril(a) if hermitian else a), False, has_vectors, hermitian
    )


def _rank_layout(a: Layout, atol: Any, rtol: Any, *, hermitian: bool) -> Layout:
    return a.resized(_batch("linalg.matrix_rank", a, (atol, rtol), hermitian), dtypes.int64)


def _rank(a: np.ndarray, atol: Any, rtol: Any, *, hermitian: bool) -> np.ndarray:
    return _counted(a, _decomposed("linalg.matrix_rank", a, False, hermitian), atol, rtol).sum(-1)


def _inverse_layout(a: Layout, atol: Any, rtol: Any, *, hermitian: bool) -> Layout:
    return a.resized((*_batch("linalg.pinv", a, (atol, rtol), hermitian), a.shape[-1], a.shape[-2]))


def _invert(a: np.ndarray, atol: Any, rtol: Any, *, hermitian: bool) -> np.ndarray:
    u, values, vh = _decomposed("linalg.pinv", a, True, hermitian)
    return ((u * np.where(_counted(a, values, atol, rtol), 1 / values, 0)[..., None, :]) @ vh).conj().mT


def _inverse_gradient(grad: Tensor, a: Tensor, result: Tensor) -> Tensor:
    """At constant rank. The products are so ordered that none is a square of the longer side."""
    if a.shape[-2] < a.shape[-1]:
        return _inverse_gradient(grad.mH, a.mH, result.mH).mH
    back = result.mH
    off_columns, off_rows = grad.mH @ (result @ back), back @ (result @ grad.mH)
    return (
        off_columns - a @ (result @ off_columns) + off_rows - off_rows @ (result @ a) - back @ (grad @ back)
    )


RANK = OnHost("matrix_rank", _rank_layout, _rank)
PSEUDO_INVERSE = OnHost("pinv", _inverse_layout, _invert, [_inverse_gradient, None, None])


def _one_of(name: str, old: Tolerance, new: Tolerance, other: Tolerance) -> Tolerance:
    if old is not None and (new is not None or other is not None):
        raise TypeError(f"{name}: give `atol` and `rtol`, or the older tolerance, but not both.")
    return new if old is None else old


def matrix_rank(
    A: Tensor,
    tol: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    out: Tensor | None = None,
) -> Tensor:
    """How many singular values are above `atol`, and above `rtol` times the largest.

    Unless `atol` is positive, `rtol` defaults to the dtype's epsilon times the longer side. `tol` is `atol`
    with an `rtol` of 0. With `hermitian`, only the lower triangle is read.
    """
    atol, rtol = _one_of("linalg.matrix_rank", tol, atol, rtol), rtol if tol is None else 0.0
    return deliver(apply(RANK, (A.detach(), atol, rtol), (bool(hermitian),)), out)


def pinv(
    A: Tensor,
    rcond: Tolerance = None,
    hermitian: bool = False,
    *,
    atol: Tolerance = None,
    rtol: Tolerance = None,
    out: Tensor | None = None,
) -> Tensor:
    """The pseudo-inverse, from the singular values that `matrix_rank` counts. `rcond` is `rtol`."""
    rtol = _one_of("linalg.pinv", rcond, rtol, atol)
    return deliver(apply(PSEUDO_INVERSE, (A, atol, rtol), (bool(hermitian),)), out)


def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None, out: Outs = None
) -> Fit:
    """The shortest X that brings `A @ X` nearest to `B`. Singular values count as in `pinv`.

    `driver` decides which other results aren't empty. "gels" takes the rank to be full, and gives the squared
    residuals of a tall `A`. "gelsy", the default, gives the rank. "gelsd" and "gelss" give the rank, the
    singular values, and the residuals if every matrix is tall and of full rank.
    """
    driver = (driver or "gelsy").lower()
    if driver not in _DRIVERS:
        raise RuntimeError(f"linalg.lstsq: driver must be one of {_DRIVERS}, and not {driver!r}.")
    right = B.unsqueeze(-1) if (is_vector := holds_vectors(A, B)) else B
    require_matrices("linalg.lstsq", A._layout, right._layout)
    if A.ndim != right.ndim or A.shape[-2] != right.shape[-2]:
        raise RuntimeError(f"linalg.lstsq: A of shape {tuple(A.shape)} doesn't fit B of {tuple(B.shape)}.")
    rows, columns = A.shape[-2:]
    A = A.expand(*broadcast("linalg.lstsq", (A.shape[:-2], right.shape[:-2])), rows, columns)
    eps = dtypes.finfo(A.dtype.to_real()).eps
    rcond = (
        0.0
        if driver == "gels"
        else eps * max(rows, columns)
        if rcond is None
        else eps
        if rcond < 0
        else rcond
    )
    # A product with the pseudo-inverse is less exact than a solve, which double precision makes up for.
    wide = dtypes.promote_types(A.dtype, dtypes.float64)
    solution = (pinv(A.to(wide), rcond) @ right.to(wide)).to(A.dtype)
    rank = A.new_empty(0, dtype=dtypes.int64) if driver == "gels" else matrix_rank(A, rtol=rcond)
    values = svdvals(A.detach()) if driver in _DRIVERS[2:] else A.new_empty(0).abs()
    residuals = solution.flatten()[:0].abs()
    if driver != "gelsy" and rows > columns and (driver == "gels" or A.is_meta or (rank == columns).all()):
        residuals = (A @ solution - right).abs().square().sum(-2)
    return Fit(*delivered((solution.squeeze(-1) if is_vector else solution, residuals, rank, values), out))
