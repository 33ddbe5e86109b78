"""The leading singular vectors of a large matrix, from its product with a few random ones."""

from __future__ import annotations

from gradwell.core.tensor import Tensor
from gradwell.linalg.matrices import require_matrices
from gradwell.linalg.reflections import qr
from gradwell.linalg.singular_values import svd
from gradwell.ops.random import randn


def leading_triples(a: Tensor, count: int, rounds: int) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V, by subspace iteration (Halko, Martinsson and Tropp, 2011)."""
    require_matrices("svd_lowrank", a._layout)
    if a.shape[-2] < a.shape[-1]:
        return leading_triples(a.mH, count, rounds)[::-1]
    basis = qr(a @ randn(a.shape[-1], count, dtype=a.dtype, device=a.device)).Q
    for _ in range(rounds):
        basis = qr(a @ qr(a.mH @ basis).Q).Q
    u, values, vh = svd(basis.mH @ a, full_matrices=False)
    return basis @ u, values, vh.mH
