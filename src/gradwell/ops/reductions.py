"""Sums, products and tests over dimensions."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from gradwell.compiler.language import select
from gradwell.compiler.types import int64, uint8
from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import DType, as_dtype
from gradwell.core.layout import Layout
from gradwell.core.shapes import Dims, Ints, either, integers
from gradwell.core.tensor import Tensor
from gradwell.kernels.reduction import Fold, add, element, unchanged, zero
from gradwell.ops.attach import deliver, method, numpy_keywords
from gradwell.ops.comparison import where
from gradwell.ops.reducing import DimKey, Reduction, dim_key, reduced_count, reduced_dims, unreduced

__all__ = ["all", "any", "count_nonzero", "mean", "nanmean", "nansum", "prod", "sum"]


def _widened(dtype: DType) -> DType:
    return dtype if dtype.is_floating_point else dtypes.int64


def _spread(grad: Tensor, layouts: Sequence[Layout], dim: DimKey) -> Tensor:
    return unreduced(grad, layouts, dim).expand(layouts[0].shape)


def _gradient_of_product(grad: Tensor, x: Tensor, layouts: Sequence[Layout], dim: DimKey) -> Tensor:
    """Each element's derivative is the product of those before it and of those after it: no division."""
    dims = reduced_dims(dim, x.ndim)
    if not x.numel() or not dims:
        return _spread(grad, layouts, dim)
    order = [*(each for each in range(x.ndim) if each not in dims), *dims]
    moved = x.double().permute(order)  # a partial product can overflow where the whole doesn't
    rows = moved.reshape(-1, reduced_count(x.shape, dim))
    others = _products_before(rows) * _products_before(rows.flip(1)).flip(1)
    restored = others.reshape(moved.shape).permute([order.index(each) for each in range(x.ndim)])
    return restored.to(grad.dtype) * unreduced(grad, layouts, dim)


def _products_before(rows: Tensor) -> Tensor:
    shifted, length = rows.new_ones(rows.shape), rows.shape[1] - 1
    shifted.narrow(1, 1, length).copy_(rows.narrow(1, 0, length))
    return shifted.cumprod(1)


SUM = Reduction("sum", Fold(zero, element, add, unchanged), [_spread], computes_in=_widened)
NANSUM = Reduction(
    "nansum",
    Fold(zero, lambda x: (select(x == x, x, 0),), add, unchanged),
    [lambda grad, x, layouts, dim: where(x == x, unreduced(grad, layouts, dim), 0.0)],
    computes_in=_widened,
)
MEAN = Reduction(
    "mean",
    Fold(zero, element, add, lambda totals, count, first: (totals[0] / count,)),
    [lambda grad, layouts, dim: _spread(grad / reduced_count(layouts[0].shape, dim), layouts, dim)],
)
PROD = Reduction(
    "prod",
    Fold(lambda type: (type(1),), element, lambda a, b: (a[0] * b[0],), unchanged),
    [_gradient_of_product],
    computes_in=_widened,
)
ANY = Reduction(
    "any",
    Fold(lambda type: (uint8(0),), lambda x: (uint8(x != 0),), lambda a, b: (a[0] | b[0],), unchanged),
    [None],
    gives=[dtypes.boolean],
)
ALL = Reduction(
    "all",
    Fold(lambda type: (uint8(1),), lambda x: (uint8(x != 0),), lambda a, b: (a[0] & b[0],), unchanged),
    [None],
    gives=[dtypes.boolean],
)
COUNT_NONZERO = Reduction(
    "count_nonzero",
    Fold(lambda type: (int64(0),), lambda x: (int64(x != 0),), add, unchanged),
    [None],
    gives=[dtypes.int64],
)


@method
@numpy_keywords
def sum(
    input: Tensor,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum over `dim`, or over everything. Bools and integers are added as int64.

    >>> gw.ones(2, 3).sum(1).tolist()
    [3.0, 3.0]
    """
    if out is None:
        return apply(SUM, (input,), (dim_key(dim), keepdim, dtype))
    return out._take_result(sum(input, dim, keepdim, dtype=dtype or out.dtype))


@method
@numpy_keywords
def nansum(
    input: Tensor,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The sum in which NaN counts as zero."""
    if out is not None:
        return deliver(nansum(input, dim, keepdim, dtype=dtype or out.dtype), out)
    if dtype is not None and input.is_floating_point() and not as_dtype(dtype).is_floating_point:
        input = where(input == input, input, 0.0)  # before the conversion hides them
    return apply(NANSUM, (input,), (dim_key(dim), keepdim, dtype))


@method
@numpy_keywords
def mean(
    input: Tensor,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean over `dim`, or over everything. That of no elements is NaN."""
    result = apply(MEAN, (input,), (dim_key(dim), keepdim, dtype))
    if not result._layout.dtype.is_differentiable:
        raise RuntimeError(f"mean: expected floats, but got {result.dtype.name}. Pass a float `dtype`.")
    return deliver(result, out)


@method
@numpy_keywords
def nanmean(
    input: Tensor,
    dim: Dims | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The mean of the elements that aren't NaN."""
    for each in (input.dtype, as_dtype(dtype or input.dtype)):
        if each.category <= dtypes.int64.category:
            raise RuntimeError(f"nanmean: expected floats, but got {each.name}.")
    return deliver(nansum(input, dim, keepdim, dtype=dtype) / sum(input == input, dim, keepdim), out)


@method
@numpy_keywords
def prod(
    input: Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The product over `dim`, or over everything. Bools and integers are multiplied as int64."""
    if out is None:
        return apply(PROD, (input,), (dim_key(dim), keepdim, dtype))
    return out._take_result(prod(input, dim, keepdim, dtype=dtype or out.dtype))


def _test(primitive: Reduction, input: Tensor, dim: DimKey, keepdim: bool, out: Tensor | None) -> Tensor:
    # Here alone an empty tuple names no dimension.
    result = input != 0 if dim == () else apply(primitive, (input,), (dim, keepdim, None))
    if input._layout.dtype is dtypes.uint8:
        result = result.to(dtypes.uint8)
    return deliver(result, out)


@method
@numpy_keywords
def any(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Whether some element is nonzero. The result is bool, or uint8 for uint8."""
    return _test(ANY, input, dim_key(dim), keepdim, out)


@method
@numpy_keywords
def all(
    input: Tensor, dim: Dims | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """Whether every element is nonzero. The result is bool, or uint8 for uint8."""
    return _test(ALL, input, dim_key(dim), keepdim, out)


@method
@numpy_keywords
def count_nonzero(input: Tensor, dim: Dims | None = None) -> Tensor:
    """How many elements are nonzero."""
    return apply(COUNT_NONZERO, (input,), (dim_key(dim), False, None))


@lru_cache(1024)
def _stretched_dims(shape: Ints, wanted: Ints) -> Ints:
    extra = len(shape) - len(wanted)
    if extra < 0 or builtins.any(m not in (1, n) for n, m in zip(shape[extra:], wanted)):
        raise RuntimeError(f"sum_to_size: the size {wanted} is not expandable to the size {shape}.")
    return tuple(dim for dim, n in enumerate(shape) if dim < extra or n != wanted[dim - extra])


@method
def sum_to_size(input: Tensor, *sizes: Any, size: Sequence[int] | None = None) -> Tensor:
    """The sum over every dimension that broadcasting would add to a tensor of this size, or stretch."""
    wanted, shape = integers(either(sizes, size)), input._layout.shape
    dims = _stretched_dims(shape, wanted)
    if not dims:
        return input if wanted else sum(input)  # for an empty size PyTorch sums, which widens integers
    result = apply(SUM, (input,), (dims, len(wanted) == len(shape), None))
    return result if result._layout.shape == wanted else result.view(wanted)
