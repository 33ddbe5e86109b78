"""The singular value decomposition."""

from __future__ import annotations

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
    require_matrices,
)
from gradwell.ops.attach import deliver
from gradwell.ops.checks import unsupported
from gradwell.ops.on_host import OnMatrices


class Factors(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _factor_layouts(
    a: Layout, *, is_full: bool, has_vectors: bool
) -> tuple[Layout | None, Layout, Layout | None]:
    require_matrices("linalg.svd", a)
    *batch, rows, columns = a.shape
    count = min(rows, columns)
    values = a.resized((*batch, count), a.dtype.to_real())
    if not has_vectors:
        return None, values, None
    left, right = (rows, columns) if is_full else (count, count)
    return by_columns(a, (*batch, rows, left)), values, by_columns(a, (*batch, right, columns))


def _factor(a: np.ndarray, *, is_full: bool, has_vectors: bool) -> Any:
    found = converged("linalg.svd", np.linalg.svd, a, is_full, has_vectors)
    return found if has_vectors else (None, found, None)


def _gradient(
    grad_u: Tensor | None,
    grad_values: Tensor | None,
    grad_vh: Tensor | None,
    u: Tensor,
    values: Tensor,
    vh: Tensor,
) -> Tensor:
    """The vectors that only complete a basis are arbitrary, and count as constants."""
    count, grad_values = values.shape[-1], or_zeros(grad_values, values)
    u, vh, row, column = u[..., :count], vh[..., :count, :], values.unsqueeze(-2), values.unsqueeze(-1)
    if grad_u is None and grad_vh is None:  # and then equal or zero values do no harm
        return (u * grad_values.unsqueeze(-2)) @ vh
    grad_u, grad_vh = or_zeros(grad_u, u)[..., :count], or_zeros(grad_vh, vh)[..., :count, :]
    left, right = u.mH @ grad_u, grad_vh @ vh.mH
    turns = (left - left.mH) * row + column * (right.mH - right)
    diagonal = identity(values, count)
    middle = turns / (gaps(values) * (row + column + diagonal)) * (1 - diagonal) + grad_values.diag_embed()
    if u.is_complex():  # the phase that a left and a right vector share
        middle = middle + ((left - left.mH).diagonal(0, -2, -1) / (2 * values)).diag_embed()
    if u.shape[-2] > count:
        return (u @ middle + (grad_u - u @ left) / row) @ vh
    return u @ (middle @ vh + (grad_vh - right @ vh) / column if vh.shape[-1] > count else middle @ vh)


SVD = OnMatrices("svd", _factor_layouts, _factor, [_gradient], results=("u", "values", "vh"))


def svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None, out: Outs = None) -> Factors:
    """Orthonormal columns, falling values and orthonormal rows: `A = U @ diag(S) @ Vh`. Signs are arbitrary.

    With `full_matrices`, U and Vh are completed to squares.
    """
    unsupported("linalg.svd", driver=driver)
    return Factors(*delivered(apply(SVD, (A,), (bool(full_matrices), True)), out))


def svdvals(A: Tensor, *, driver: str | None = None, out: Tensor | None = None) -> Tensor:
    """The singular values, from the largest."""
    unsupported("linalg.svdvals", driver=driver)
    return deliver(apply(SVD, (A,), (False, is_differentiated(A)))[1], out)
