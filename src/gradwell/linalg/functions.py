"""Powers and exponentials of matrices, and `linalg`'s spellings of a few other operations."""

from __future__ import annotations

import operator

import numpy as np

from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.shapes import contiguous_format
from gradwell.core.tensor import Tensor
from gradwell.linalg.matrices import identity, require_square, widened
from gradwell.linalg.solving import inv
from gradwell.ops.arranging import powers_of
from gradwell.ops.attach import deliver
from gradwell.ops.checks import require_one_dtype
from gradwell.ops.joining import cat
from gradwell.ops.on_host import OnMatrices

_PADE_DEGREE = 7
_PADE_REACH = 0.95  # the 1-norm up to which that degree is exact in double precision (Higham, 2005)


def matrix_power(A: Tensor, n: int, *, out: Tensor | None = None) -> Tensor:
    """A square matrix multiplied by itself `n` times. A negative power is that of the inverse."""
    if A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        raise RuntimeError(f"linalg.matrix_power: expected square matrices, but got shape {tuple(A.shape)}.")
    if not (n := operator.index(n)):
        return deliver(A.clone(memory_format=contiguous_format).copy_(identity(A, A.shape[-1])), out)
    result = base = inv(A) if n < 0 else A.clone() if n == 1 else A
    for digit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if digit == "1" else result @ result
    return deliver(result, out)


def _exponential_layout(a: Layout) -> Layout:
    require_square("linalg.matrix_exp", a)
    return a.resized(a.shape)


def _exponential(a: np.ndarray) -> np.ndarray:
    """Padé's approximant of each matrix, halved until it is small, and then squared as often."""
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    a = np.where(is_finite, widened(a), 0)
    halvings = np.frexp(np.abs(a).sum(-2, keepdims=True).max(-1, keepdims=True) / _PADE_REACH)[1].clip(0)
    small, term = a * 0.5**halvings, np.eye(a.shape[-1])
    above = below = term
    for power in range(1, _PADE_DEGREE + 1):
        term = term @ small * ((_PADE_DEGREE + 1 - power) / ((2 * _PADE_DEGREE + 1 - power) * power))
        above, below = above + term, below + (-1) ** power * term
    result = np.linalg.solve(below, above)
    for done in range(halvings.max()):
        result = np.where(done < halvings, result @ result, result)
    return np.where(is_finite, result, np.nan)


def _exponential_gradient(grad: Tensor, a: Tensor) -> Tensor:
    """The exponential of [[A, E], [0, A]] has, at its top right, the derivative in the direction of E."""
    back, size = a.mH, a.shape[-1]
    scale = grad.detach().abs().sum((-2, -1), True).clamp_min(1)  # or a large gradient would add halvings
    blocks = cat([cat([back, grad / scale], -1), cat([a.new_zeros(a.shape), back], -1)], -2)
    return matrix_exp(blocks)[..., :size, size:] * scale


EXPONENTIAL = OnMatrices("matrix_exp", _exponential_layout, _exponential, [_exponential_gradient])


def matrix_exp(A: Tensor) -> Tensor:
    """The exponential of a square matrix: the sum of `matrix_power(A, k) / k!`."""
    return apply(EXPONENTIAL, (A,))


def diagonal(A: Tensor, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """`gw.diagonal`, of the last two dimensions unless told otherwise."""
    return A.diagonal(offset, dim1, dim2)


def vecdot(x: Tensor, y: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    """The inner products of the vectors along `dim`, with `x` conjugated. Both are broadcast."""
    require_one_dtype("linalg.vecdot", x._layout, y._layout)
    return deliver((x.conj() * y).sum(dim), out)


def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The powers from 0 to `N - 1` of each vector, as columns. By default the matrices are square."""
    x = x if x.ndim else x.unsqueeze(0)
    if (count := x.shape[-1] if N is None else N) < 2:
        raise RuntimeError(f"linalg.vander: N must be more than 1, and it is {count}.")
    return powers_of(x, count)
