"""Norms of matrices, and condition numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gradwell.core.dtypes import DType, as_dtype, promote_types
from gradwell.core.shapes import Dims, integers, wrap_dims
from gradwell.core.tensor import Tensor
from gradwell.linalg.matrices import require_matrices, require_square
from gradwell.linalg.singular_values import svdvals
from gradwell.linalg.solving import inv_ex
from gradwell.ops.attach import deliver, numpy_keywords
from gradwell.ops.statistics import vector_norm

_ORDERS = ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)


def _extreme(values: Tensor, order: float) -> Tensor:
    """The largest along the last dimension, or 0 if that is empty. For a negative order, the smallest."""
    if order < 0:
        return values.amin(-1)
    return values.amax(-1) if values.shape[-1] != 0 else values.sum(-1)


@numpy_keywords
def matrix_norm(
    A: Tensor,
    ord: float | str = "fro",
    dim: Sequence[int] = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """A norm of the matrices in two dimensions.

    "fro" is the length of all elements, and "nuc" the sum of the singular values. The order 1 is the largest
    sum of a column's magnitudes, `inf` that of a row's, and 2 the largest singular value. Their negatives
    give the smallest.
    """
    if ord not in _ORDERS:
        raise RuntimeError(f"linalg.matrix_norm: ord must be one of {_ORDERS}, and not {ord!r}.")
    if A.ndim < 2 or len(dims := wrap_dims(dim, A.ndim)) != 2:
        raise RuntimeError(f"linalg.matrix_norm: dim={dim} names no matrices in the shape {tuple(A.shape)}.")
    if ord == "fro":
        return vector_norm(A, 2, dims, keepdim, dtype=dtype, out=out)
    if dtype is not None and (
        A.dtype.category < 2 or promote_types(A.dtype, as_dtype(dtype)) is not as_dtype(dtype)
    ):
        raise RuntimeError(f"linalg.matrix_norm: {A.dtype.name} can't be widened to {as_dtype(dtype).name}.")
    matrices = A.movedim(dims, (-2, -1)).to(dtype=dtype)
    if isinstance(ord, str):
        result = svdvals(matrices).sum(-1)
    else:
        result = _extreme(
            svdvals(matrices) if abs(ord) == 2 else vector_norm(matrices, 1, -2 if abs(ord) == 1 else -1), ord
        )
    if keepdim:
        result = result.reshape([1 if each in dims else size for each, size in enumerate(A.shape)])
    return deliver(result, out)


@numpy_keywords
def norm(
    A: Tensor,
    ord: float | str | None = None,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    out: Tensor | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """`vector_norm` over one dimension, or `matrix_norm` over two. Alone, the length of all elements."""
    dims = tuple(range(A.ndim)) if dim is None else integers((dim,))
    if len(dims) not in (1, 2) and (dim is not None or ord is not None):
        raise RuntimeError(
            f"linalg.norm: expected one or two dimensions, but got {dims} of {tuple(A.shape)}."
        )
    if isinstance(ord, str) or (ord is not None and len(dims) == 2):
        return matrix_norm(A, ord, dims, keepdim, dtype=dtype, out=out)
    return vector_norm(A, 2 if ord is None else ord, dim, keepdim, dtype=dtype, out=out)


def cond(A: Tensor, p: float | str | None = None, *, out: Tensor | None = None) -> Tensor:
    """The condition number: a matrix's norm of order `p`, by default 2, times that of its inverse."""
    if p is not None and p not in _ORDERS:
        raise RuntimeError(f"linalg.cond: p must be one of {_ORDERS}, and not {p!r}.")
    (require_matrices if p in (None, 2, -2) else require_square)("linalg.cond", A._layout)
    if 0 in A.shape[-2:]:
        return deliver(vector_norm(A, 1, (-2, -1)), out)
    if p is None or p in (2, -2):
        values = svdvals(A)
        return deliver(values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1], out)
    inverse, info = inv_ex(A)
    is_singular = info > 0
    product = matrix_norm(A, p) * matrix_norm(inverse.masked_fill(is_singular[..., None, None], 1), p)
    return deliver(product.masked_fill(is_singular, math.inf), out)
