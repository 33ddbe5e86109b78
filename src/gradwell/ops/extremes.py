"""The largest and the smallest elements over dimensions, and where they are. NaN beats every number."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradwell.compiler import language
from gradwell.compiler.language import Number
from gradwell.compiler.types import int64
from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.shapes import Dims
from gradwell.core.tensor import Tensor
from gradwell.kernels.reduction import Fold, Totals, element, unchanged
from gradwell.ops.attach import deliver, deliver_each, method, numpy_keywords
from gradwell.ops.comparison import maximum, minimum, where
from gradwell.ops.ranges import arange
from gradwell.ops.reducing import DimKey, Reduction, dim_key, reduced_dims, unreduced

__all__ = ["amax", "amin", "aminmax", "argmax", "argmin", "max", "min"]


class Extremes(NamedTuple):
    values: Tensor
    indices: Tensor


LARGEST = Fold(
    lambda type: (type(type.lowest),), element, lambda a, b: (language.maximum(a[0], b[0]),), unchanged
)
SMALLEST = Fold(
    lambda type: (type(type.highest),), element, lambda a, b: (language.minimum(a[0], b[0]),), unchanged
)


def share_among(ties: Tensor, grad: Tensor, layouts: Sequence[Layout], dim: DimKey) -> Tensor:
    """A result's gradient in equal parts, for the elements that tie for it."""
    return unreduced(grad, layouts, dim) / ties.sum(dim, keepdim=True) * ties


def _share_among_equals(
    grad: Tensor, x: Tensor, result: Tensor, layouts: Sequence[Layout], dim: DimKey
) -> Tensor:
    return share_among(x == unreduced(result, layouts, dim), grad, layouts, dim)


def _share_among_winners(
    grad: Tensor, x: Tensor, result: Tensor, layouts: Sequence[Layout], dim: DimKey
) -> Tensor:
    return share_among((x == unreduced(result, layouts, dim)) | x.isnan(), grad, layouts, dim)


def _give_to_index(grad: Tensor, indices: Tensor, layouts: Sequence[Layout], dim: DimKey) -> Tensor:
    x = layouts[0]
    if not x.ndim:
        return grad
    (along,) = reduced_dims(dim, x.ndim)
    positions = arange(x.shape[along], device=x.device).view(-1, *[1] * (x.ndim - 1 - along))
    return where(positions == unreduced(indices, layouts, dim), unreduced(grad, layouts, dim), 0.0)


def _keep_winner(a: Totals, b: Totals, b_is_beyond: Number) -> Totals:
    """Of two pairs of a value and a position, the one that is NaN or beyond; or else the earlier."""
    a_is_nan, b_is_nan, b_is_earlier = a[0] != a[0], b[0] != b[0], b[1] < a[1]
    b_wins = b_is_beyond | (b_is_earlier & (a[0] == b[0])) | (b_is_nan & (b_is_earlier | ~a_is_nan))
    return language.select(b_wins, b[0], a[0]), language.select(b_wins, b[1], a[1])


def _search(name: str, start: Callable[..., Totals], merge: Callable[..., Totals]) -> Reduction:
    return Reduction(
        name,
        Fold(start, lambda x, position: (x, position), merge, unchanged),
        [_give_to_index],
        results=("values", "indices"),
        gives=(None, dtypes.int64),
        has_identity=False,
        extra="position",
        cycles=8,
    )


AMAX = Reduction("amax", LARGEST, [_share_among_equals], has_identity=False)
AMIN = Reduction("amin", SMALLEST, [_share_among_equals], has_identity=False)
# Over a whole tensor, `max` and `min` differ from those in giving a gradient to a NaN.
MAX_OF_ALL = Reduction("max_of_all", LARGEST, [_share_among_winners], has_identity=False)
MIN_OF_ALL = Reduction("min_of_all", SMALLEST, [_share_among_winners], has_identity=False)
MAX = _search(
    "max",
    lambda type: (type(type.lowest), int64(int64.highest)),
    lambda a, b: _keep_winner(a, b, b[0] > a[0]),
)
MIN = _search(
    "min",
    lambda type: (type(type.highest), int64(int64.highest)),
    lambda a, b: _keep_winner(a, b, b[0] < a[0]),
)


@method
@numpy_keywords
def amax(input: Tensor, dim: Dims | None = (), keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The largest element over `dim`, or over everything. Ties share the gradient."""
    result = apply(AMAX, (input,), (dim_key(dim), keepdim, None))
    return deliver(result, out)


@method
@numpy_keywords
def amin(input: Tensor, dim: Dims | None = (), keepdim: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The smallest element over `dim`, or over everything. Ties share the gradient."""
    result = apply(AMIN, (input,), (dim_key(dim), keepdim, None))
    return deliver(result, out)


class Range(NamedTuple):
    min: Tensor
    max: Tensor


@method
@numpy_keywords
def aminmax(
    input: Tensor, *, dim: int | None = None, keepdim: bool = False, out: Sequence[Tensor] | None = None
) -> Range:
    """`amin` and `amax` together."""
    return Range(*deliver_each((amin(input, dim, keepdim), amax(input, dim, keepdim)), out))


def _one_dim(search: Reduction, dim: Any) -> DimKey:
    key = dim_key(dim)
    if isinstance(key, tuple):
        raise TypeError(
            f"{search.name}: expected one dimension, but got {dim}. `a{search.name}` takes several."
        )
    return key


def _extreme(
    forms: tuple[Any, Reduction, Reduction], input: Tensor, dim: Any, keepdim: bool, other: Any, out: Any
) -> Any:
    of_pairs, of_all, search = forms
    if isinstance(dim, Tensor) and other is None:
        dim, other = None, dim
    if dim is None and not keepdim:
        result = apply(of_all, (input,), (None, False, None)) if other is None else of_pairs(input, other)
        return deliver(result, out)
    if dim is None or other is not None:
        raise TypeError(f"{search.name}: expected `dim` with an optional `keepdim`, or `other`, or neither.")
    results = apply(search, (input,), (_one_dim(search, dim), keepdim, None))
    return Extremes(*deliver_each(results, out))


@method
@numpy_keywords
def max(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
    out: Any = None,
) -> Any:
    """The largest element; with `dim`, the `values` and first `indices` along it; with a tensor, `maximum`.

    >>> gw.tensor([[1, 7, 7], [5, 2, 3]]).max(1).indices.tolist()
    [1, 0]
    """
    return _extreme((maximum, MAX_OF_ALL, MAX), input, dim, keepdim, other, out)


@method
@numpy_keywords
def min(
    input: Tensor,
    dim: int | Tensor | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
    out: Any = None,
) -> Any:
    """The smallest element; with `dim`, its `values` and first `indices`; with a tensor, `minimum`."""
    return _extreme((minimum, MIN_OF_ALL, MIN), input, dim, keepdim, other, out)


def _position(search: Reduction, input: Tensor, dim: int | None, keepdim: bool, out: Tensor | None) -> Tensor:
    if not isinstance(input, Tensor):
        raise TypeError(f"arg{search.name}: expected a tensor, but got {type(input).__name__}.")
    if input._layout.dtype is dtypes.boolean:
        raise RuntimeError(f"arg{search.name} doesn't take bool tensors. Convert it with `int()`.")
    if dim is None and not input._layout.numel:
        raise IndexError(
            f"arg{search.name}: a tensor of shape {input._layout.shape} has no elements: give a `dim`."
        )
    values = input.detach() if input._requires_grad else input
    result = apply(search, (values,), (_one_dim(search, dim), keepdim, None))[1]
    return deliver(result, out)


@method
@numpy_keywords
def argmax(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The index of the first largest element along `dim`, or in the flattened tensor."""
    return _position(MAX, input, dim, keepdim, out)


@method
@numpy_keywords
def argmin(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """The index of the first smallest element along `dim`, or in the flattened tensor."""
    return _position(MIN, input, dim, keepdim, out)
