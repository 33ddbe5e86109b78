"""QR factorisation, and the products of Householder reflections that it is made of."""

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
    hermitian_from_lower,
    identity,
    or_zeros,
    require_matrices,
)
from gradwell.linalg.triangular import solve_triangular
from gradwell.ops.attach import deliver
from gradwell.ops.checks import require_one_dtype
from gradwell.ops.joining import cat
from gradwell.ops.on_host import OnMatrices


class Factors(NamedTuple):
    Q: Tensor
    R: Tensor


def _factor_layouts(a: Layout, *, complete: bool) -> tuple[Layout, Layout]:
    require_matrices("linalg.qr", a)
    *batch, rows, columns = a.shape
    inner = rows if complete else min(rows, columns)
    return by_columns(a, (*batch, rows, inner)), by_columns(a, (*batch, inner, columns))


def _gradient(grad_q: Tensor | None, grad_r: Tensor | None, q: Tensor, r: Tensor) -> Tensor:
    """The leading columns of A decide Q. Any further ones are Q times the rest of R."""
    size = r.shape[-2]
    if size > r.shape[-1]:
        raise RuntimeError("linalg.qr: the complete Q of a tall matrix isn't unique, so it has no gradient.")
    grad_r = or_zeros(grad_r, r)
    of_rest, square = grad_r[..., size:], r[..., :size]
    grad_q = or_zeros(grad_q, q) + q @ (r[..., size:] @ of_rest.mH)
    middle = hermitian_from_lower(square @ grad_r[..., :size].mH - grad_q.mH @ q)
    leading = solve_triangular(square.mH, grad_q + q @ middle, upper=False, left=False)
    return cat([leading, q @ of_rest], -1)


QR = OnMatrices(
    "qr",
    _factor_layouts,
    lambda a, complete: np.linalg.qr(a, "complete" if complete else "reduced"),
    [_gradient],
    results=("q", "r"),
)


def _reflector_layouts(a: Layout) -> tuple[Layout, Layout]:
    require_matrices("geqrf", a)
    return by_columns(a, a.shape), a.resized((*a.shape[:-2], min(a.shape[-2:])))


def _reflectors(a: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    transposed, tau = np.linalg.qr(a, "raw")
    return transposed.mT, tau


REFLECTORS = OnMatrices("geqrf", _reflector_layouts, _reflectors, results=("packed", "tau"))


def qr(A: Tensor, mode: str = "reduced", *, out: Outs = None) -> Factors:
    """Orthonormal columns and an upper triangle: `A = Q @ R`. "complete" makes Q square, and "r" empty."""
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"linalg.qr: mode must be 'reduced', 'complete' or 'r', and not {mode!r}.")
    q, r = apply(QR, (A,), (mode == "complete",))
    return Factors(*delivered((q.new_empty(0) if mode == "r" else q, r), out))


def reflected(name: str, packed: Tensor, tau: Tensor, x: Tensor, is_adjoint: bool = False) -> Tensor:
    """`Q @ x` or `Q.mH @ x`. Q, the product of all reflections, is `I - V @ T @ V.mH` with T a triangle."""
    require_matrices(name, packed._layout, x._layout)
    require_one_dtype(name, packed._layout, tau._layout)
    if tau.shape[:-1] != packed.shape[:-2] or not tau.ndim or tau.shape[-1] > min(packed.shape[-2:]):
        raise RuntimeError(f"{name}: tau of shape {tuple(tau.shape)} doesn't fit {tuple(packed.shape)}.")
    vectors = packed[..., : tau.shape[-1]].tril(-1) + identity(packed, packed.shape[-2], tau.shape[-1])
    overlaps = tau.unsqueeze(-1) * (vectors.mH @ vectors)
    triangle = solve_triangular(overlaps, tau.diag_embed(), upper=True, unitriangular=True)
    return x - vectors @ ((triangle.mH if is_adjoint else triangle) @ (vectors.mH @ x))


def householder_product(A: Tensor, tau: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The leading columns of the product of the reflections that `geqrf` gave."""
    if A.ndim < 2 or A.shape[-2] < A.shape[-1]:
        raise RuntimeError(
            f"linalg.householder_product: expected square or tall matrices, not {tuple(A.shape)}."
        )
    return deliver(reflected("linalg.householder_product", A, tau, identity(A, *A.shape[-2:])), out)
