"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.tensor import Tensor
from gradwell.linalg.matrices import (
    Outs,
    by_columns,
    converged,
    delivered,
    gaps,
    identity,
    is_differentiated,
    or_zeros,
    require_square,
)
from gradwell.linalg.solving import solve
from gradwell.ops.attach import deliver
from gradwell.ops.on_host import OnMatrices


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


def _hermitian_layouts(a: Layout, *, triangle: str, has_vectors: bool) -> tuple[Layout, Layout | None]:
    require_square("linalg.eigh", a)
    if triangle not in ("L", "U"):
        raise RuntimeError(f"linalg.eigh: UPLO must be 'L' or 'U', and not {triangle!r}.")
    return a.resized(a.shape[:-1], a.dtype.to_real()), by_columns(a, a.shape) if has_vectors else None


def _of_hermitian(a: np.ndarray, *, triangle: str, has_vectors: bool) -> Any:
    read = np.tril(a) if triangle == "L" else np.triu(a)
    return converged("linalg.eigh", np.linalg.eigh if has_vectors else np.linalg.eigvalsh, read, triangle)


def _hermitian_gradient(
    grad_values: Tensor | None, grad_vectors: Tensor | None, values: Tensor, vectors: Tensor
) -> Tensor:
    grad_values = or_zeros(grad_values, values)
    if grad_vectors is None:  # and then equal eigenvalues do no harm
        return (vectors * grad_values.unsqueeze(-2)) @ vectors.mH
    turn = vectors.mH @ grad_vectors
    return vectors @ ((turn - turn.mH) / (2 * gaps(values)) + grad_values.diag_embed()) @ vectors.mH


EIGH = OnMatrices(
    "eigh", _hermitian_layouts, _of_hermitian, [_hermitian_gradient], results=("values", "vectors")
)


def eigh(A: Tensor, UPLO: str = "L", *, out: Outs = None) -> Eigen:
    """The rising eigenvalues of a Hermitian matrix, and its eigenvectors as columns, with any signs.

    Only the lower triangle is read, or the upper one if `UPLO` is "U".
    """
    return Eigen(*delivered(apply(EIGH, (A,), (UPLO.upper(), True)), out))


def eigvalsh(A: Tensor, UPLO: str = "L", *, out: Tensor | None = None) -> Tensor:
    """The eigenvalues that `eigh` gives."""
    return deliver(apply(EIGH, (A,), (UPLO.upper(), is_differentiated(A)))[0], out)


def _general_layouts(a: Layout, *, has_vectors: bool) -> tuple[Layout, Layout | None]:
    require_square("linalg.eig", a)
    dtype = a.dtype.to_complex()
    return a.resized(a.shape[:-1], dtype), by_columns(a, a.shape, dtype) if has_vectors else None


def _general_gradient(
    grad_values: Tensor | None,
    grad_vectors: Tensor | None,
    values: Tensor,
    vectors: Tensor,
    layouts: Sequence[Layout],
) -> Tensor:
    middle = or_zeros(grad_values, values).diag_embed()
    if grad_vectors is not None:
        turn = vectors.mH @ grad_vectors
        turn = turn - vectors.mH @ (vectors * turn.diagonal(0, -2, -1).real.unsqueeze(-2))  # lengths stay 1
        middle = middle + turn / gaps(values).conj() * (1 - identity(values, values.shape[-1]))
    grad = solve(vectors.mH, middle @ vectors.mH)
    return grad if layouts[0].dtype.is_complex else grad.real


EIG = OnMatrices(
    "eig",
    _general_layouts,
    lambda a, has_vectors: converged("linalg.eig", np.linalg.eig if has_vectors else np.linalg.eigvals, a),
    [_general_gradient],
    results=("values", "vectors"),
)


def eig(A: Tensor, *, out: Outs = None) -> Eigen:
    """The complex eigenvalues, in any order, and eigenvectors of length 1 as columns, with any phases."""
    return Eigen(*delivered(apply(EIG, (A,), (True,)), out))


def eigvals(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The eigenvalues that `eig` gives."""
    return deliver(apply(EIG, (A,), (is_differentiated(A),))[0], out)
