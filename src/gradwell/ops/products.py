"""Products and distances that are built on matmul and on broadcasting."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from gradwell.core.dtypes import Scalar
from gradwell.core.modes import modes
from gradwell.core.shapes import broadcast, wrap_dim, wrap_dims
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import deliver, method
from gradwell.ops.checks import require_one_dtype
from gradwell.ops.contraction import contracted
from gradwell.ops.joining import cat, stack
from gradwell.ops.statistics import vector_norm

__all__ = ["cdist", "chain_matmul", "cross", "kron", "renorm", "tensordot"]

_MOST_DIRECT_ROWS = 25  # up to which `cdist` subtracts every pair, as PyTorch does
_CDIST_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)


def tensordot(a: Tensor, b: Tensor, dims: Any = 2, out: Tensor | None = None) -> Tensor:
    """Sums of products over the last `dims` dimensions of `a` and the first of `b`, or over two lists."""
    if isinstance(dims, Tensor):
        dims = dims.item() if dims.numel() == 1 else dims.tolist()
    if not isinstance(dims, Sequence):
        if not 0 <= operator.index(dims) <= min(a.ndim, b.ndim):
            raise RuntimeError(
                f"tensordot: {tuple(a.shape)} and {tuple(b.shape)} can't share {dims} dimensions."
            )
        dims = range(-dims, 0), range(dims)
    left, right = (wrap_dims(chosen, each.ndim) for chosen, each in zip(dims, (a, b), strict=True))
    require_one_dtype("tensordot", a._layout, b._layout)
    if len(left) != len(right) or any(
        a.size(i) != b.size(j) and 1 not in (a.size(i), b.size(j)) for i, j in zip(left, right)
    ):
        raise RuntimeError(
            f"tensordot: the dimensions {left} of {tuple(a.shape)} don't match {right} of {tuple(b.shape)}."
        )
    first = tuple(range(a.ndim))
    second = tuple(left[right.index(dim)] if dim in right else a.ndim + dim for dim in range(b.ndim))
    kept = tuple(each for each in (*first, *second) if each not in left)
    return deliver(contracted((a, b), (first, second), kept).to(a.dtype), out)


@method
def kron(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Kronecker product: a copy of `other` in the place of each element of `input`, scaled by it."""
    ndim = max(input.ndim, other.ndim)
    left, right = ((1,) * (ndim - each.ndim) + tuple(each.shape) for each in (input, other))
    outer = input.reshape([each for size in left for each in (size, 1)])
    inner = other.reshape([each for size in right for each in (1, size)])
    return deliver((outer * inner).reshape(list(map(operator.mul, left, right))), out)


def cross_along(input: Tensor, other: Tensor, *, dim: int = -1, out: Tensor | None = None) -> Tensor:
    """The cross products of the vectors of three elements along `dim`. Other dimensions are broadcast."""
    require_one_dtype("cross", input._layout, other._layout)
    if input.ndim != other.ndim or input.size(dim) != 3 or other.size(dim) != 3:
        raise RuntimeError(
            f"cross: expected as many dimensions in each, and size 3 in dimension {dim}, but got the shapes "
            f"{tuple(input.shape)} and {tuple(other.shape)}."
        )
    a, b = input.unbind(dim), other.unbind(dim)
    return stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], dim, out=out)


@method
def cross(input: Tensor, other: Tensor, dim: int | None = None, *, out: Tensor | None = None) -> Tensor:
    """The cross products of the vectors along `dim`, or along the first dimension of size 3."""
    if dim is None and 3 not in input.shape:
        raise RuntimeError(f"cross: no dimension of {tuple(input.shape)} has size 3.")
    return cross_along(input, other, dim=input.shape.index(3) if dim is None else dim, out=out)


def multi_dot(tensors: Sequence[Tensor], *, out: Tensor | None = None) -> Tensor:
    """The product of two or more matrices, in a cheap order. The first and the last may be vectors."""
    shapes, last = [tuple(each.shape) for each in tensors], len(tensors) - 1
    if last < 1 or any(len(x) not in ((1, 2) if at in (0, last) else (2,)) for at, x in enumerate(shapes)):
        raise RuntimeError(f"multi_dot: expected two or more matrices, but got the shapes {shapes}.")
    if any(left[-1] != right[0] for left, right in itertools.pairwise(shapes)):
        raise RuntimeError(f"multi_dot: the shapes {shapes} can't be multiplied in a row.")
    require_one_dtype("multi_dot", *(each._layout for each in tensors))
    labels = [(at, at + 1) if len(shape) == 2 else (at or 1,) for at, shape in enumerate(shapes)]
    return deliver(contracted(tensors, labels, (*labels[0][:-1], *labels[-1][1:])), out)


def chain_matmul(*matrices: Tensor, out: Tensor | None = None) -> Tensor:
    """The product of one or more matrices, in a cheap order."""
    if any(each.ndim != 2 for each in matrices):
        raise RuntimeError(f"chain_matmul: expected matrices, but got {[tuple(x.shape) for x in matrices]}.")
    return deliver(matrices[0].clone(), out) if len(matrices) == 1 else multi_dot(matrices, out=out)


def _distances_by_product(x1: Tensor, x2: Tensor) -> Tensor:
    """One product sums `|a|^2 + |b|^2 - 2ab`, in double precision since for close rows these cancel."""
    a, b = x1.double(), x2.double()
    left = cat([a * -2, a.square().sum(-1, True), a.new_ones(*a.shape[:-1], 1)], -1)
    right = cat([b, b.new_ones(*b.shape[:-1], 1), b.square().sum(-1, True)], -1)
    squares = (left @ right.mT).to(x1.dtype)
    if not (squares.requires_grad or modes.capture):  # a saved graph may be differentiated later
        return squares.clamp_(min=0).sqrt_()
    touch = squares <= 0  # where the root has no gradient
    return squares.masked_fill(touch, 1).sqrt().masked_fill(touch, 0)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _CDIST_MODES[0]) -> Tensor:
    """The distance, in the norm of order `p`, from each row of `x1` to each row of `x2`.

    With `p=2` and more than 25 rows it uses a matrix product, and otherwise stores all the differences.
    """
    if compute_mode not in _CDIST_MODES:
        raise ValueError(f"cdist: compute_mode must be one of {_CDIST_MODES}, and not {compute_mode!r}.")
    require_one_dtype("cdist", x1._layout, x2._layout)
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1] or not x1.is_floating_point():
        raise RuntimeError(
            f"cdist: expected matrices of floats with rows of one length, but got {x1.dtype.name} "
            f"{tuple(x1.shape)} and {tuple(x2.shape)}."
        )
    if not p >= 0:
        raise RuntimeError(f"cdist: p can't be negative, and it is {p}.")
    broadcast("cdist", (x1.shape[:-2], x2.shape[:-2]))
    is_large = any(type(n) is not int or n > _MOST_DIRECT_ROWS for n in (x1.shape[-2], x2.shape[-2]))
    if p == 2 and compute_mode != _CDIST_MODES[2] and (is_large or compute_mode == _CDIST_MODES[1]):
        return _distances_by_product(x1, x2)
    differences = x1.unsqueeze(-2) - x2.unsqueeze(-3)
    return vector_norm(differences, p if x1.shape[-1] != 0 else 1, -1)


@method
def renorm(input: Tensor, p: float, dim: int, maxnorm: Scalar, *, out: Tensor | None = None) -> Tensor:
    """Each slice along `dim`, scaled down if its norm of order `p` is more than `maxnorm`."""
    if isinstance(p, complex) or isinstance(maxnorm, complex) or not (p > 0 and maxnorm >= 0):
        raise RuntimeError(f"renorm: expected p > 0 and maxnorm >= 0, but got {p} and {maxnorm}.")
    if input.ndim < 2:
        raise RuntimeError(f"renorm: expected at least 2 dimensions, but got shape {tuple(input.shape)}.")
    others = [each for each in range(input.ndim) if each != wrap_dim(dim, input.ndim)]
    norms = vector_norm(input, p, others, True)
    return deliver(input * (maxnorm / (norms + 1e-7)).where(norms > maxnorm, 1.0), out)


@method
def renorm_(input: Tensor, p: float, dim: int, maxnorm: Scalar) -> Tensor:
    """`renorm` in place."""
    return input.copy_(renorm(input.clone(), p, dim, maxnorm))
