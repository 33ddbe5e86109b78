"""Differences, derivatives and integrals of sampled values."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from gradwell.core import dtypes
from gradwell.core.dtypes import Scalar
from gradwell.core.shapes import Dims, wrap_dim, wrap_dims
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import deliver, method, numpy_keywords
from gradwell.ops.elementwise import Operand
from gradwell.ops.joining import cat

__all__ = ["cumulative_trapezoid", "diff", "gradient", "trapezoid", "trapz"]


def _part(x: Tensor, dim: int, start: int | None, stop: int | None) -> Tensor:
    return x[(slice(None),) * dim + (slice(start, stop),)]


def _existing_dim(name: str, x: Tensor, dim: int) -> int:
    if not x.ndim:
        raise RuntimeError(f"{name}: expected a tensor with one or more dimensions.")
    return wrap_dim(dim, x.ndim)


@method
@numpy_keywords
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
    *,
    out: Tensor | None = None,
) -> Tensor:
    """Each element less the one before it, `n` times over, after `prepend` and `append` are joined on.

    >>> gw.tensor([1, 4, 9]).diff().tolist()
    [3, 5]
    """
    dim = _existing_dim("diff", input, dim)
    if operator.index(n) < 0:
        raise RuntimeError(f"diff: the order must not be negative, and it is {n}.")
    if not n:
        return deliver(input.clone(), out)
    parts = [each for each in (prepend, input, append) if each is not None]
    result = cat(parts, dim) if len(parts) > 1 else input
    subtract = operator.xor if result.dtype is dtypes.boolean else operator.sub
    for _ in range(n):
        result = subtract(_part(result, dim, 1, None), _part(result, dim, None, -1))
    return deliver(result, out)


def _along(vector: Tensor, dim: int, ndim: int) -> Tensor:
    return vector.view(len(vector), *[1] * (ndim - 1 - dim))


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: Scalar | None, dim: int) -> Tensor:
    """The area between each two neighbouring samples."""
    dim = _existing_dim(name, y, dim)
    if x is not None and dx is not None:
        raise TypeError(f"{name}: give `x` or `dx`, and not both.")
    if y.dtype is dtypes.boolean or (x is not None and x.dtype is dtypes.boolean) or isinstance(dx, bool):
        raise RuntimeError(f"{name} doesn't take bools.")
    heights = _part(y, dim, 1, None) + _part(y, dim, None, -1)
    if x is None:
        return heights * ((1 if dx is None else dx) / 2)
    if x.ndim == 1:
        if len(x) != y.shape[dim]:
            raise RuntimeError(f"{name}: there are {len(x)} values of `x` for {y.shape[dim]} samples.")
        x = _along(x, dim, y.ndim)
    return heights * diff(x[(None,) * (y.ndim - x.ndim)], dim=dim - y.ndim) / 2


@numpy_keywords
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: Scalar | None = None, dim: int = -1) -> Tensor:
    """The integral along a dimension by the trapezoid rule, for samples at `x`, or else `dx` or 1 apart."""
    return _trapezoids("trapezoid", y, x, dx, dim).sum(wrap_dim(dim, y.ndim) - y.ndim)


trapz = trapezoid


@numpy_keywords
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: Scalar | None = None, dim: int = -1
) -> Tensor:
    """`trapezoid` from the first sample to each later one."""
    return _trapezoids("cumulative_trapezoid", y, x, dx, dim).cumsum(wrap_dim(dim, y.ndim) - y.ndim)


def _slope(y: Tensor, dim: int, spacing: Operand, edge_order: int) -> Tensor:
    """The slope at each sample of the parabola through it and its neighbours, from divided differences."""
    if y.shape[dim] <= edge_order:
        raise RuntimeError(
            f"gradient: {edge_order=} needs more than the {y.shape[dim]} samples in dim={dim}."
        )
    if not isinstance(spacing, Tensor) or not spacing.ndim:
        chords = diff(y, dim=dim) / spacing
        bends = diff(chords, dim=dim) / 2
        to_left = to_right = bends
    elif spacing.shape != (y.shape[dim],) or spacing.device is not y.device:
        raise RuntimeError(
            f"gradient: expected {y.shape[dim]} coordinates on {y.device} for dim={dim}, but got the shape "
            f"{tuple(spacing.shape)} on {spacing.device}."
        )
    else:
        gaps = _along(diff(spacing), dim, y.ndim)
        chords = diff(y, dim=dim) / gaps
        bends = diff(chords, dim=dim) / (gaps[1:] + gaps[:-1])
        to_left, to_right = bends * gaps[:-1], bends * gaps[1:]
    first, last = _part(chords, dim, None, 1), _part(chords, dim, -1, None)
    if edge_order == 2:
        first, last = first - _part(to_left, dim, None, 1), last + _part(to_right, dim, -1, None)
    return cat([first, _part(chords, dim, None, -1) + to_left, last], dim)


@numpy_keywords
def gradient(
    input: Tensor,
    *,
    spacing: Operand | Sequence[Operand] | None = None,
    dim: Dims | None = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """An estimate of the derivative along each of `dim`, or along all, by central differences.

    `spacing` is the distance between samples, or for each dimension a distance or the samples' coordinates.
    At the two ends the estimate is one-sided, and of order `edge_order`, 1 or 2.
    """
    dims = range(input.ndim) if dim is None else wrap_dims(dim, input.ndim)
    spacings = spacing if isinstance(spacing, Sequence) else [1 if spacing is None else spacing] * len(dims)
    if edge_order not in (1, 2) or input.dtype is dtypes.uint8:
        raise RuntimeError(
            f"gradient takes signed numbers and an edge_order of 1 or 2, not {input.dtype} and {edge_order}."
        )
    if len(spacings) != len(dims):
        raise RuntimeError(f"gradient: there are {len(spacings)} spacings for {len(dims)} dimensions.")
    return tuple(_slope(input, each, step, edge_order) for each, step in zip(dims, spacings))
