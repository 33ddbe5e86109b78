"""Variances, norms and `logsumexp`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from gradwell.compiler import maths
from gradwell.compiler.language import Number, type_of
from gradwell.compiler.types import float64
from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import DType, as_dtype
from gradwell.core.layout import Layout
from gradwell.core.notices import warn
from gradwell.core.shapes import Dims, Symbolic
from gradwell.core.tensor import Tensor
from gradwell.kernels.reduction import (
    Fold,
    Totals,
    add,
    deviations,
    finite_or_zero,
    moments,
    no_deviations,
    unchanged,
    zero,
)
from gradwell.ops.attach import aliases, deliver, method, numpy_keywords
from gradwell.ops.comparison import where
from gradwell.ops.extremes import LARGEST, SMALLEST, share_among
from gradwell.ops.reducing import DimKey, Reduction, dim_key, reduced_count, unreduced

__all__ = ["dist", "logsumexp", "norm", "std", "std_mean", "var", "var_mean"]

First = Callable[[int], Number]


def _require_floats(name: str, input: Tensor) -> None:
    if not isinstance(input, Tensor):
        raise TypeError(f"{name}: expected a tensor, but got {type(input).__name__}.")
    if not input._layout.dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point tensor, but got {input.dtype.name}.")


def _finish_variance(totals: Totals, count: int, first: First) -> Totals:
    mean, squares = moments(totals, count, first(2) if count else 0.0)
    return squares / max(count - float64(first(1)), 0.0), mean


def _finish_deviation(totals: Totals, count: int, first: First) -> Totals:
    variance, mean = _finish_variance(totals, count, first)
    return maths.sqrt(variance), mean


def _gradient_of_variance(
    grad_spread: Tensor | None,
    grad_mean: Tensor | None,
    x: Tensor,
    correction: float,
    mean: Tensor,
    layouts: Sequence[Layout],
    dim: DimKey,
) -> Tensor:
    count, parts = reduced_count(x.shape, dim), []
    if grad_spread is not None:
        distance = x - unreduced(mean, layouts, dim)
        if count > correction:
            parts.append(distance * unreduced(grad_spread * (2 / (count - correction)), layouts, dim))
        else:
            parts.append(distance.abs() * math.inf * unreduced(grad_spread, layouts, dim))
    if grad_mean is not None:
        parts.append(unreduced(grad_mean / count, layouts, dim).expand(x.shape))
    return sum(parts[1:], parts[0])


def _gradient_of_deviation(
    grad_spread: Tensor | None,
    grad_mean: Tensor | None,
    x: Tensor,
    correction: float,
    spread: Tensor,
    mean: Tensor,
    layouts: Sequence[Layout],
    dim: DimKey,
) -> Tensor:
    grad_variance = None if grad_spread is None else _ratio_or_zero(grad_spread, 2 * spread)
    return _gradient_of_variance(grad_variance, grad_mean, x, correction, mean, layouts, dim)


def _ratio_or_zero(a: Tensor, b: Tensor) -> Tensor:
    is_zero = b == 0
    return where(is_zero, 0.0, a / where(is_zero, 1.0, b))


def _spread(name: str, finish: Callable[..., Totals], derivative: Callable[..., Tensor]) -> Reduction:
    fold = Fold(no_deviations, lambda x, correction, origin: deviations(x, origin), add, finish)
    return Reduction(
        name,
        fold,
        [derivative, None],
        results=("spread", "mean"),
        gives=(None, None),
        extra="first",
        cycles=4,
    )


VAR = _spread("var", _finish_variance, _gradient_of_variance)
STD = _spread("std", _finish_deviation, _gradient_of_deviation)


def _spread_and_mean(
    primitive: Reduction,
    input: Tensor,
    dim: Any,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> tuple[Tensor, Tensor]:
    if isinstance(input, Tensor) and input.is_complex():
        parts = (
            _spread_and_mean(VAR, x, dim, unbiased, keepdim, correction) for x in (input.real, input.imag)
        )
        (real_spread, real_mean), (imag_spread, imag_mean) = parts
        variance = real_spread + imag_spread
        return variance if primitive is VAR else variance.sqrt(), real_mean + 1j * imag_mean
    _require_floats(primitive.name, input)
    if isinstance(dim, bool) and unbiased is None:
        dim, unbiased = None, dim
    if correction is None:
        correction = 1 if unbiased is None else unbiased
    elif unbiased is not None:
        raise TypeError(f"{primitive.name}: give `unbiased` or `correction`, and not both.")
    dim = dim_key(dim)
    results = apply(primitive, (input, float(correction)), (dim, keepdim, None))
    count = reduced_count(input._layout.shape, dim)
    if not isinstance(count, Symbolic) and count <= correction:  # a warning mustn't limit a graph's sizes
        warn(
            f"{primitive.name}(): degrees of freedom is <= 0: the correction {correction} should be "
            f"less than the number of elements that are reduced, {count}."
        )
    return results


@method
@numpy_keywords
def var(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The variance over `dim`, or over everything. Its divisor is the count less `correction`, by default 1.

    >>> gw.tensor([1.0, 2.0, 3.0]).var().item()
    1.0
    """
    result = _spread_and_mean(VAR, input, dim, unbiased, keepdim, correction)[0]
    return deliver(result, out)


@method
@numpy_keywords
def std(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The standard deviation: the square root of `var`."""
    result = _spread_and_mean(STD, input, dim, unbiased, keepdim, correction)[0]
    return deliver(result, out)


@numpy_keywords
def var_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`var` and `mean`, in one pass."""
    return _spread_and_mean(VAR, input, dim, unbiased, keepdim, correction)


@numpy_keywords
def std_mean(
    input: Tensor,
    dim: Dims | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """`std` and `mean`, in one pass."""
    return _spread_and_mean(STD, input, dim, unbiased, keepdim, correction)


def _gradient_of_logsumexp(
    grad: Tensor, x: Tensor, result: Tensor, layouts: Sequence[Layout], dim: DimKey
) -> Tensor:
    return unreduced(grad, layouts, dim) * (x - unreduced(result, layouts, dim)).exp()


# `top` keeps the exponentials in range, and has no effect on the exact result.
LOGSUMEXP = Reduction(
    "logsumexp",
    Fold(
        zero,
        lambda x, top: (maths.exp(x - finite_or_zero(top)),),
        add,
        lambda totals, count, first: (maths.log(totals[0]) + finite_or_zero(first(1)),),
    ),
    [_gradient_of_logsumexp, None],
    computes_in=lambda dtype: dtype if dtype.is_floating_point else dtypes.get_default_dtype(),
    cycles=12,
)


@method
@numpy_keywords
def logsumexp(input: Tensor, dim: Dims, keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    """`log(sum(exp(input), dim))`, without overflow."""
    key = dim_key(dim)
    top = input.detach().amax(key, True) if input.numel() else 0.0
    result = apply(LOGSUMEXP, (input, top), (key, keepdim, None))
    return deliver(result, out)


def _gradient_of_length(
    grad: Tensor, x: Tensor, result: Tensor, layouts: Sequence[Layout], dim: DimKey
) -> Tensor:
    return unreduced(grad, layouts, dim) * _ratio_or_zero(x, unreduced(result, layouts, dim))


def _gradient_of_extreme(
    grad: Tensor, x: Tensor, result: Tensor, layouts: Sequence[Layout], dim: DimKey
) -> Tensor:
    ties = (x.abs() == unreduced(result, layouts, dim)) | x.isnan()
    return x.sign() * share_among(ties, grad, layouts, dim)


def _gradient_of_p_norm(
    grad: Tensor, x: Tensor, p: float, result: Tensor, layouts: Sequence[Layout], dim: DimKey
) -> Tensor:
    share = _ratio_or_zero(x.abs(), unreduced(result, layouts, dim))
    is_zero = share == 0
    slope = where(is_zero, 0.0, where(is_zero, 1.0, share) ** (p - 1))
    return x.sign() * slope * unreduced(grad, layouts, dim)


def _magnitude(x: Number) -> Totals:
    return (abs(x),)


NORMS = {
    0: Reduction(
        "norm_0",
        Fold(zero, lambda x: (type_of(x)(x != 0),), add, unchanged),
        [lambda x: x.new_zeros(x.shape)],
    ),
    1: Reduction(
        "norm_1",
        Fold(zero, _magnitude, add, unchanged),
        [lambda grad, x, layouts, dim: x.sign() * unreduced(grad, layouts, dim)],
    ),
    2: Reduction(
        "norm_2",
        Fold(zero, lambda x: (x * x,), add, lambda totals, count, first: (maths.sqrt(totals[0]),)),
        [_gradient_of_length],
    ),
    math.inf: Reduction("norm_largest", LARGEST._replace(term=_magnitude), [_gradient_of_extreme]),
    -math.inf: Reduction("norm_smallest", SMALLEST._replace(term=_magnitude), [_gradient_of_extreme]),
}
P_NORM = Reduction(
    "p_norm",
    Fold(
        zero,
        lambda x, p: (maths.pow(abs(x), p),),
        add,
        lambda totals, count, first: (maths.pow(float64(totals[0]), 1 / float64(first(1))),),
    ),
    [_gradient_of_p_norm, None],
    cycles=40,
)


def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over `dim`, or over everything.

    An order of 0 counts the nonzero elements, and `inf` and `-inf` give the largest and smallest magnitude.
    """
    if x.is_complex():
        x, dtype = x.abs(), dtype and as_dtype(dtype).to_real()
    _require_floats("vector_norm", x)
    if dtype is not None and dtypes.promote_types(x.dtype, as_dtype(dtype)) is not as_dtype(dtype):
        raise RuntimeError(
            f"vector_norm: {x.dtype.name} can't become {as_dtype(dtype).name} without narrowing."
        )
    key, order = dim_key(dim), float(ord)
    if (order < 0 or order == math.inf) and not reduced_count(x._layout.shape, key):
        raise RuntimeError(
            f"vector_norm: the order {ord} needs elements, and {x._layout.shape} has none along dim={dim}."
        )
    primitive, operands = (NORMS[order], (x,)) if order in NORMS else (P_NORM, (x, order))
    result = apply(primitive, operands, (key, keepdim, dtype))
    return deliver(result, out)


@numpy_keywords
def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims | None = None,
    keepdim: bool = False,
    out: Tensor | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """The vector norm of order `p` over `dim`, or over everything. "fro" is the order 2.

    >>> gw.tensor([3.0, 4.0]).norm().item()
    5.0
    """
    if p == "nuc":
        from gradwell import linalg  # which is built on this module

        return linalg.norm(input, p, dim, keepdim, out=out, dtype=dtype)
    if isinstance(p, str):
        if p != "fro":
            raise RuntimeError(f"norm: expected a number or 'fro' as `p`, but got {p!r}.")
        if isinstance(dim, Sequence) and len(dim) > 2:
            raise RuntimeError(f"norm: the Frobenius norm takes at most 2 dimensions, but got {dim}.")
    order = 2 if p is None or isinstance(p, str) else p
    return vector_norm(input, order, dim, keepdim, dtype=dtype, out=out)


@numpy_keywords
def _norm_method(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Dims | None = None,
    keepdim: bool = False,
    dtype: DType | None = None,
) -> Tensor:
    """The vector norm of order `p` over `dim`, or over everything."""
    return norm(input, p, dim, keepdim, dtype=dtype)


aliases(_norm_method, "norm")


@method
def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The norm of order `p` of `input - other`."""
    return vector_norm(input - other, p)
