"""Medians, quantiles and modes: what can be read from sorted elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from gradwell.core import dtypes
from gradwell.core.shapes import wrap_dim
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import deliver, deliver_each, method, numpy_keywords
from gradwell.ops.comparison import where
from gradwell.ops.extremes import Extremes
from gradwell.ops.guards import guard
from gradwell.ops.ranges import arange

__all__ = ["kthvalue", "median", "mode", "nanmedian", "nanquantile", "quantile"]

_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")

_checked_share = guard("checked_share", "quantile: every q must be in the range [0, 1].")


def _rows(name: str, input: Tensor, dim: int) -> Tensor:
    """The elements with `dim` last, and without their history."""
    rows = (input if input.ndim else input.view(1)).detach().movedim(wrap_dim(dim, input.ndim), -1)
    if not rows.shape[-1]:
        raise IndexError(f"{name}: the shape {tuple(input.shape)} has no elements along dim={dim}.")
    return rows


def _chosen(
    input: Tensor, indices: Tensor, dim: int, keepdim: bool, out: Sequence[Tensor] | None
) -> Extremes:
    """The elements and their indices, from one index for each of `_rows`."""
    indices = indices.movedim(-1, dim).contiguous() if input.ndim else indices.view(())
    results = (input.gather(dim, indices), indices)
    return Extremes(*deliver_each([each if keepdim else each.squeeze(dim) for each in results], out))


@method
@numpy_keywords
def kthvalue(
    input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, out: Sequence[Tensor] | None = None
) -> Extremes:
    """The `k`th smallest element along a dimension, counted from 1, and its index."""
    rows = _rows("kthvalue", input, dim)
    if not 1 <= operator.index(k) <= rows.shape[-1]:
        raise RuntimeError(
            f"kthvalue: k is {k}, which is out of range for a dimension of size {rows.shape[-1]}."
        )
    return _chosen(input, rows.topk(k, largest=False).indices.narrow(-1, k - 1, 1), dim, keepdim, out)


def _middle(rows: Tensor, skips_nan: bool) -> Tensor:
    """The index of each row's lower median, or else of its first NaN."""
    length, numbers = rows.shape[-1], (rows == rows).sum(-1, keepdim=True)
    if skips_nan:
        place = (where(numbers == 0, length, numbers) - 1) // 2
    else:
        place = where(numbers < length, numbers, (length - 1) // 2)
    return rows.argsort().gather(-1, place)


def _median(name: str, input: Tensor, dim: int | None, keepdim: bool, out: Any) -> Any:
    skips_nan = name == "nanmedian"
    if dim is not None:
        return _chosen(input, _middle(_rows(name, input, dim), skips_nan), dim, keepdim, out)
    if keepdim:
        raise TypeError(f"{name}: `keepdim` needs a `dim`.")
    if not input.numel():
        return deliver((input.sum() * math.nan).to(input.dtype), out)
    flat = input.detach().flatten()
    value = flat.gather(0, _middle(flat, skips_nan)).view(())
    if input.is_floating_point():  # `max` shares the gradient among the elements that tie
        value = where((input == value) | (input.isnan() & value.isnan()), input, -math.inf).max()
    return deliver(value, out)


@method
@numpy_keywords
def median(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Any = None) -> Any:
    """The middle element, or the lower of two; with `dim`, `values` and `indices`. NaN if any element is.

    >>> gw.tensor([4, 1, 3, 2]).median().item()
    2
    """
    return _median("median", input, dim, keepdim, out)


@method
@numpy_keywords
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Any = None) -> Any:
    """The `median` of the elements that aren't NaN."""
    return _median("nanmedian", input, dim, keepdim, out)


@method
@numpy_keywords
def mode(
    input: Tensor, dim: int = -1, keepdim: bool = False, *, out: Sequence[Tensor] | None = None
) -> Extremes:
    """The commonest value along a dimension, or the smallest of several, and the last index that has it."""
    values, order = _rows("mode", input, dim).sort()
    positions = arange(values.shape[-1], device=input.device)
    run_starts = where(values != values.roll(1, -1), positions, 0).cummax(-1).values
    end_of_longest = (positions - run_starts).argmax(-1, keepdim=True)
    return _chosen(input, order.gather(-1, end_of_longest), dim, keepdim, out)


def _shares(name: str, input: Tensor, q: Tensor | float) -> Tensor:
    if not isinstance(q, Tensor):
        if not 0 <= q <= 1:
            raise RuntimeError(f"{name}: q must be in the range [0, 1], and it is {q}.")
        return input.new_full((), q)
    if q.ndim > 1 or q.dtype is not input.dtype:
        raise RuntimeError(
            f"{name}: q must be 0-d or a vector of {input.dtype.name}, and it is {q.dtype.name} of shape "
            f"{tuple(q.shape)}."
        )
    return _checked_share((q >= 0) & (q <= 1), q)


def _quantile(
    name: str, input: Tensor, q: Tensor | float, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    if not input.is_floating_point() or not input.numel():
        raise RuntimeError(
            f"{name}: expected some floats, but got {input.dtype.name} of shape {tuple(input.shape)}."
        )
    if interpolation not in _INTERPOLATIONS:
        raise RuntimeError(f"{name}: interpolation must be one of {_INTERPOLATIONS}, not {interpolation!r}.")
    shares = _shares(name, input, q)
    dims = range(input.ndim) if dim is None else [wrap_dim(dim, input.ndim)]
    shape = [1 if each in dims else n for each, n in enumerate(input.shape) if keepdim or each not in dims]
    ordered = (input.flatten() if dim is None or not input.ndim else input.movedim(dim, -1)).sort().values
    last, numbers = ordered.shape[-1] - 1, (ordered == ordered).sum(-1, keepdim=True)
    if last >= 2**24:  # float32 can't tell such ranks apart
        shares = shares.double()
    if name == "nanquantile":
        ranks = shares * (numbers - 1).clamp(min=0).to(shares.dtype)
    else:
        ranks = where(numbers <= last, last, shares.view(-1 if shares.numel() else 0) * last)
    if interpolation in ("lower", "higher", "nearest"):
        ranks = {"lower": Tensor.floor, "higher": Tensor.ceil, "nearest": Tensor.round}[interpolation](ranks)
    below = ranks.to(dtypes.int64)
    result = ordered.gather(-1, below)
    if interpolation in ("linear", "midpoint"):
        above = ordered.gather(-1, ranks.ceil().to(dtypes.int64))
        result = result.lerp(above, (ranks - below).to(input.dtype) if interpolation == "linear" else 0.5)
    return result.movedim(-1, 0).reshape((*shares.shape, *shape))


@method
@numpy_keywords
def quantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Tensor | None = None,
) -> Tensor:
    """The value below which a share `q` of the elements lie. A vector `q` gives the result's first dimension.

    Between two elements, `interpolation` chooses "linear", "lower", "higher", "midpoint" or "nearest".

    >>> gw.tensor([0.0, 10.0, 20.0]).quantile(0.25).item()
    5.0
    """
    return deliver(_quantile("quantile", input, q, dim, keepdim, interpolation), out)


@method
@numpy_keywords
def nanquantile(
    input: Tensor,
    q: Tensor | float,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
    out: Tensor | None = None,
) -> Tensor:
    """The `quantile` of the elements that aren't NaN."""
    return deliver(_quantile("nanquantile", input, q, dim, keepdim, interpolation), out)
