"""What the factorisations share: checks and layouts of batches of matrices, errors, and small formulas."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradwell.core import dtypes
from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.shapes import Ints, broadcast
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import deliver
from gradwell.ops.checks import require_one_dtype
from gradwell.ops.ranges import eye

Outs = Sequence[Tensor] | None  # `out=`, where there are several results


class LinAlgError(RuntimeError):
    """A matrix is singular, isn't positive-definite, or can't be factorised for another reason."""

    __module__ = "gradwell.linalg"


def require_matrices(name: str, first: Layout, *others: Layout) -> None:
    """All are matrices, or batches of them, of one dtype that NumPy can factorise."""
    require_one_dtype(name, first, *others)
    if not first.dtype.is_differentiable or first.dtype.is_half:
        raise RuntimeError(f"{name}: expected float32, float64 or complex, but got {first.dtype.name}.")
    for each in (first, *others):
        if each.ndim < 2:
            raise RuntimeError(f"{name}: expected at least 2 dimensions, but got shape {each.shape}.")


def require_square(name: str, a: Layout, *others: Layout) -> None:
    """`require_matrices`, and the first is square."""
    require_matrices(name, a, *others)
    if a.shape[-1] != a.shape[-2]:
        raise RuntimeError(f"{name}: expected square matrices, but got shape {a.shape}.")


def by_columns(like: Layout, shape: Ints, dtype: dtypes.DType | None = None) -> Layout:
    """Matrices with consecutive columns, as LAPACK and PyTorch give them."""
    last = len(shape) - 1
    return like.resized(shape, dtype, (*range(last - 1), last, last - 1))


def solution_layout(name: str, a: Layout, b: Layout) -> Layout:
    """Of X in `a @ X = b`."""
    require_square(name, a, b)
    if a.shape[-1] != b.shape[-2]:
        raise RuntimeError(
            f"{name}: a system with matrices of {a.shape} can't have the right side {b.shape}."
        )
    return by_columns(a, (*broadcast(name, (a.shape[:-2], b.shape[:-2])), *b.shape[-2:]))


def info_layout(a: Layout) -> Layout:
    """Of LAPACK's code for each matrix: 0, or the position from 1 at which its factorisation failed."""
    return a.resized(a.shape[:-2], dtypes.int32)


def widened(array: np.ndarray) -> np.ndarray:
    """A copy in double precision."""
    return array.astype(np.result_type(array, np.float64), order="C")


def first_true(flags: np.ndarray) -> np.ndarray:
    """Along the last axis, the position from 1 of the first that holds, or 0."""
    return (np.argmax(flags, -1) + 1) * flags.any(-1) if flags.size else np.zeros(flags.shape[:-1], int)


def raise_failure(caller: str | None, info: np.ndarray, problem: str) -> None:
    """Raise for the first matrix whose code isn't 0, unless there is no caller to blame."""
    if caller and (failed := np.flatnonzero(info)).size:
        which = f"matrix {failed[0]} of the batch" if np.ndim(info) else "the matrix"
        raise LinAlgError(f"{caller}: {which} {problem.format(np.ravel(info)[failed[0]])}.")


def converged(name: str, routine: Callable[..., Any], a: np.ndarray, *arguments: Any) -> Any:
    """The results of one of NumPy's iterative routines, which might never end on an infinity."""
    raise_failure(name, ~np.isfinite(a).all((-2, -1)), "has a NaN or an infinity")
    try:
        return routine(a, *arguments)
    except np.linalg.LinAlgError:
        raise LinAlgError(f"{name}: the algorithm failed to converge.") from None


def delivered(results: Sequence[Tensor], out: Outs) -> Sequence[Tensor]:
    return results if out is None else [deliver(*pair) for pair in zip(results, out, strict=True)]


def or_zeros(grad: Tensor | None, result: Tensor) -> Tensor:
    return result.new_zeros(result.shape) if grad is None else grad


def identity(like: Tensor, rows: int, columns: int | None = None) -> Tensor:
    return eye(rows, columns, dtype=like.dtype, device=like.device)


def hermitian_from_lower(x: Tensor) -> Tensor:
    """The Hermitian matrices with this lower triangle, and the real part of this diagonal."""
    lower = x.tril() + x.tril(-1)
    return (lower + lower.mH) / 2


def gaps(values: Tensor) -> Tensor:
    """`values[j] - values[i]` in row i and column j, and ones on the diagonal, so that it can divide."""
    return values.unsqueeze(-2) - values.unsqueeze(-1) + identity(values, values.shape[-1])


def is_differentiated(x: Tensor) -> bool:
    return modes.grad_enabled and x.requires_grad
