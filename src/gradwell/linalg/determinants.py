"""Determinants. That of a singular matrix has its true gradient too."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.tensor import Tensor
from gradwell.linalg.matrices import Outs, delivered, or_zeros, require_square, widened
from gradwell.linalg.solving import INVERSE, inv_ex
from gradwell.ops.attach import deliver
from gradwell.ops.on_host import OnMatrices


class SignedLogarithm(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _determinant_layout(a: Layout) -> Layout:
    require_square("linalg.det", a)
    return a.resized(a.shape[:-2])


def _cofactors(a: np.ndarray) -> np.ndarray:
    a = widened(a)
    determinants, made = np.asarray(np.linalg.det(a)), np.full_like(a, np.nan)
    is_finite = np.isfinite(a).all((-2, -1))
    regular, singular = is_finite & (determinants != 0), is_finite & (determinants == 0)
    made[regular] = determinants[regular][:, None, None] * np.linalg.inv(a[regular]).mT
    # The cofactors of a product are the product of its factors' cofactors, and a diagonal's are plain.
    u, values, vh = np.linalg.svd(a[singular])
    others = np.where(np.eye(a.shape[-1], dtype=bool), 1, values[:, None, :]).prod(-1)
    made[singular] = np.linalg.det(u @ vh)[:, None, None] * ((u * others[:, None, :]) @ vh).conj()
    return made


def _cofactors_gradient(grad: Tensor, a: Tensor, result: Tensor) -> Tensor:
    inverse = apply(INVERSE, (a,), ("The second derivative of linalg.det",))[0].mH
    return (grad * inverse).sum((-2, -1), True) * result.conj() - inverse @ grad.mT @ result.conj()


COFACTORS = OnMatrices("cofactors", lambda a: a.resized(a.shape), _cofactors, [_cofactors_gradient])
DETERMINANT = OnMatrices(
    "det",
    _determinant_layout,
    np.linalg.det,
    [lambda grad, a: grad[..., None, None] * apply(COFACTORS, (a,)).conj()],
)


def _logarithm_layouts(a: Layout) -> tuple[Layout, Layout]:
    require_square("linalg.slogdet", a)
    return a.resized(a.shape[:-2]), a.resized(a.shape[:-2], a.dtype.to_real())


def _logarithm_gradient(
    grad_sign: Tensor | None, grad_logabsdet: Tensor | None, a: Tensor, sign: Tensor, logabsdet: Tensor
) -> Tensor:
    scale = or_zeros(grad_logabsdet, logabsdet)
    if grad_sign is not None and a.is_complex():
        scale = scale + 1j * (grad_sign * sign.conj()).imag
    return scale[..., None, None] * inv_ex(a).inverse.mH


LOG_DETERMINANT = OnMatrices(
    "slogdet", _logarithm_layouts, np.linalg.slogdet, [_logarithm_gradient], results=("sign", "logabsdet")
)


def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant."""
    return deliver(apply(DETERMINANT, (A,)), out)


def slogdet(A: Tensor, *, out: Outs = None) -> SignedLogarithm:
    """The determinant's sign, and the logarithm of its magnitude, which doesn't overflow."""
    return SignedLogarithm(*delivered(apply(LOG_DETERMINANT, (A,)), out))
