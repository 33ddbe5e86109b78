"""The linear algebra that is spelled as methods, or outside `linalg`.

Each function imports that package itself, so that `import gradwell` doesn't.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from gradwell.core.dispatch import apply
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import deliver, method

__all__ = [
    "cholesky", "cholesky_inverse", "cholesky_solve", "det", "geqrf", "inverse", "logdet", "lu", "lu_solve",
    "lu_unpack", "matrix_exp", "matrix_power", "orgqr", "ormqr", "pca_lowrank", "pinverse", "qr", "slogdet",
    "svd", "svd_lowrank", "triangular_solve",
]  # fmt: skip

Outs = Sequence[Tensor] | None


class SingularFactors(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class Reflectors(NamedTuple):
    a: Tensor
    tau: Tensor


class TriangularSolution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


@method
def det(input: Tensor) -> Tensor:
    """The determinant."""
    from gradwell import linalg

    return linalg.det(input)


@method
def slogdet(input: Tensor, *, out: Outs = None) -> tuple[Tensor, Tensor]:
    """The determinant's sign, and the logarithm of its magnitude."""
    from gradwell import linalg

    return linalg.slogdet(input, out=out)


@method
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant, which is NaN where that is negative."""
    sign, logarithm = slogdet(input)
    return sign.log() + logarithm if input.is_complex() else logarithm.masked_fill(sign < 0, math.nan)


@method
def inverse(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of a square matrix."""
    from gradwell import linalg

    return linalg.inv(input, out=out)


@method
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The pseudo-inverse, without singular values below `rcond` times the largest."""
    from gradwell import linalg

    return linalg.pinv(input, rcond)


@method
def matrix_power(input: Tensor, n: int, *, out: Tensor | None = None) -> Tensor:
    """A square matrix multiplied by itself `n` times."""
    from gradwell import linalg

    return linalg.matrix_power(input, n, out=out)


@method
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of a square matrix."""
    from gradwell import linalg

    return linalg.matrix_exp(input)


@method
def cholesky(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """`linalg.cholesky`."""
    from gradwell import linalg

    return linalg.cholesky(input, upper=upper, out=out)


@method
def cholesky_solve(
    input: Tensor, input2: Tensor, upper: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """X in `A @ X = input`, where `input2` is the Cholesky factor of A."""
    from gradwell.linalg.positive_definite import CHOLESKY_SOLVE

    return deliver(apply(CHOLESKY_SOLVE, (input2.mH if upper else input2, input)), out)


@method
def cholesky_inverse(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The inverse of the matrix whose Cholesky factor this is."""
    from gradwell.linalg import matrices

    matrices.require_square("cholesky_inverse", input._layout)
    return cholesky_solve(matrices.identity(input, input.shape[-1]), input, upper, out=out)


@method
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
    *,
    out: Outs = None,
) -> TriangularSolution:
    """X in `A @ X = input` for a triangular `A`, or its transpose, and a copy of `A` for each X."""
    from gradwell.linalg import matrices, solve_triangular

    x = solve_triangular(
        A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular
    )
    return TriangularSolution(*matrices.delivered((x, A.expand(x.shape[:-2] + A.shape[-2:]).clone()), out))


@method
def lu(input: Tensor, pivot: bool = True, get_infos: bool = False, out: Outs = None) -> tuple[Tensor, ...]:
    """`linalg.lu_factor_ex`, whose `info` is left out unless `get_infos`."""
    from gradwell.linalg import lu_factor_ex, matrices

    return tuple(matrices.delivered(lu_factor_ex(input, pivot=pivot)[: 3 if get_infos else 2], out))


@method
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`linalg.lu_solve`, with the right side first."""
    from gradwell import linalg

    return linalg.lu_solve(LU_data, LU_pivots, input, out=out)


def lu_unpack(
    LU_data: Tensor,
    LU_pivots: Tensor,
    unpack_data: bool = True,
    unpack_pivots: bool = True,
    *,
    out: Outs = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """P, L and U, from what `linalg.lu_factor` gave. Those that aren't asked for are empty."""
    from gradwell.linalg import elimination, matrices

    factors = elimination.unpacked(LU_data, LU_pivots, unpack_data, unpack_pivots)
    return elimination.Factors(*matrices.delivered(factors, out))


@method
def qr(input: Tensor, some: bool = True, *, out: Outs = None) -> tuple[Tensor, Tensor]:
    """`linalg.qr`, which is complete unless `some`."""
    from gradwell import linalg

    return linalg.qr(input, "reduced" if some else "complete", out=out)


@method
def geqrf(input: Tensor, *, out: Outs = None) -> Reflectors:
    """R with the vectors of Q's reflections below it, and their scales. They have no gradient."""
    from gradwell.linalg import matrices, reflections

    return Reflectors(*matrices.delivered(apply(reflections.REFLECTORS, (input,)), out))


@method
def orgqr(input: Tensor, input2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`linalg.householder_product`."""
    from gradwell import linalg

    return linalg.householder_product(input, input2, out=out)


@method
def ormqr(
    input: Tensor,
    input2: Tensor,
    input3: Tensor,
    left: bool = True,
    transpose: bool = False,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """`Q @ input3`, or `input3 @ Q` unless `left`, where Q or its adjoint is made from what `geqrf` gave."""
    from gradwell.linalg.matrices import require_matrices
    from gradwell.linalg.reflections import reflected

    require_matrices("ormqr", input._layout, input3._layout)
    other = input3 if left else input3.mH
    if other.shape[:-1] != input.shape[:-1]:
        raise RuntimeError(f"ormqr: reflectors of {tuple(input.shape)} don't fit {tuple(input3.shape)}.")
    result = reflected("ormqr", input, input2, other, bool(left) == bool(transpose))
    return deliver(result if left else result.mH, out)


@method
def svd(input: Tensor, some: bool = True, compute_uv: bool = True, *, out: Outs = None) -> SingularFactors:
    """`linalg.svd`, with V in place of its adjoint. Without `compute_uv`, U and V are squares of zeros."""
    from gradwell import linalg
    from gradwell.linalg.matrices import delivered

    if compute_uv:
        u, values, vh = linalg.svd(input, not some)
    else:
        values = linalg.svdvals(input)
        u, vh = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return SingularFactors(*delivered((u, values, vh.mH), out))


def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """A random estimate of `svd` for the `q` largest singular values of `A - M`, refined `niter` times."""
    from gradwell.linalg.low_rank import leading_triples

    return leading_triples(A if M is None else A - M, 6 if q is None else q, 2 if niter is None else niter)


def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of rows of samples, less their mean. The columns of V are the principal directions."""
    most = min(A.shape[-2:])
    if not 0 <= (q := min(6, most) if q is None else q) <= most or niter < 0:
        raise ValueError(f"pca_lowrank: expected q from 0 to {most} and niter >= 0, but got {q} and {niter}.")
    A = A if A.dtype.category >= 2 else A.float()
    return svd_lowrank(A, q, niter, A.mean(-2, True) if center else None)
