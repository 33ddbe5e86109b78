"""Writes that reduce whatever meets in one element, and writes by flat position or by mask."""

from __future__ import annotations

from gradwell.compiler.language import maximum, minimum
from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.dtypes import Scalar
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import broadcast, contiguous_format
from gradwell.core.tensor import Tensor
from gradwell.ops.attach import aliases, deliver, method
from gradwell.ops.checks import require_one_dtype
from gradwell.ops.comparison import where
from gradwell.ops.gathering import Write, require_int64, scattered, sliced
from gradwell.ops.guards import guard, overwrite
from gradwell.ops.joining import cat
from gradwell.ops.picking import TAKE, Picks, launch_write, put_, written_layout

__all__ = ["index_reduce", "masked_scatter", "put", "scatter_reduce"]

_OLDER_NAMES = {"max": "amax", "min": "amin"}
_COMBINATIONS = {
    "prod": lambda old, new: old * new,
    "amax": lambda old, new: maximum(old, new),
    "amin": lambda old, new: minimum(old, new),
}


def _uncombine(
    grad: Tensor, x: Tensor, index: Tensor, values: Tensor, result: Tensor, picks: Picks, reduce: str
) -> tuple[Tensor, None, Tensor]:
    def picked(each: Tensor) -> Tensor:
        return apply(TAKE, (each, index), (picks,))

    def total(own: Tensor, others: Tensor) -> Tensor:
        return put_(own.to(grad.dtype, copy=True), index, others.to(grad.dtype), picks, accumulates=True)

    if reduce != "prod":  # those that tie for an extreme share its gradient
        own_wins, wins = (x == result) | x.isnan(), (values == picked(result)) | values.isnan()
        share = grad / total(own_wins, wins)
        return where(own_wins, share, 0.0), None, where(wins, picked(share), 0.0)
    # Nothing may be divided by a zero, so zeros are counted and kept out of the product. Their sum stands for
    # a lone zero, which makes second derivatives right too.
    own, others = where(x == 0, 1.0, x), where(values == 0, 1.0, values)
    rest = grad * apply(COMBINE, (own, index, others), (picks, reduce))
    zeros = total(x == 0, values == 0), total(where(x == 0, x, 0.0), where(values == 0, values, 0.0))

    def without(factor: Tensor, nonzero: Tensor, rest: Tensor, count: Tensor, zero_sum: Tensor) -> Tensor:
        count, zero_sum = count - (factor == 0).to(count.dtype), zero_sum - where(factor == 0, factor, 0.0)
        return rest / nonzero * where(count == 0, 1.0, where(count == 1, zero_sum, 0.0))

    return without(x, own, rest, *zeros), None, without(values, others, picked(rest), *map(picked, zeros))


COMBINE: Primitive = Primitive(
    "index_combine",
    lambda x, index, values, *, picks, reduce: written_layout(x, index, values, picks),
    lambda x, index, values, picks, reduce: launch_write(x, index, values, picks, _COMBINATIONS[reduce]),
    _uncombine,
    updates=True,
)


def _reduce_(write: Write, reduce: str, include_self: bool) -> None:
    target, index, values, picks = write
    if not include_self:
        element = target.dtype.element
        identities: dict[str, Scalar] = {"prod": 1, "amax": element.lowest, "amin": element.highest}
        put_(target, index, identities.get(reduce, 0), picks)
    if reduce not in ("sum", "mean"):
        apply(COMBINE, (target, index, values), (picks, reduce), (target,))
        return
    put_(target, index, values, picks, accumulates=True)
    if reduce == "mean":
        counts = put_(
            index.new_full(target.shape, int(include_self), dtype=dtypes.int64), index, 1, picks, True
        )
        is_whole = target.dtype.category <= dtypes.int64.category
        target.div_(counts.clamp(min=1), rounding_mode="floor" if is_whole else None)


def _reduction(name: str, reduce: str, known: tuple[str, ...]) -> str:
    if (reduce := _OLDER_NAMES.get(reduce, reduce)) not in known:
        raise RuntimeError(f"{name}: `reduce` must be one of {known}, and not {reduce!r}.")
    return reduce


@method
def scatter_reduce_(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_`, where all that meets in an element gives its "sum", "prod", "mean", "amax" or "amin".

    The element's old value takes part unless `include_self` is false. Elements that no index names stay.
    """
    reduce = _reduction("scatter_reduce", reduce, ("sum", "prod", "mean", "amax", "amin"))
    _reduce_(scattered("scatter_reduce", input, dim, index, src), reduce, include_self)
    return input


@method
def scatter_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """`Tensor.scatter_reduce_` on a copy of `input`.

    >>> gw.zeros(2).scatter_reduce(0, gw.tensor([1, 1]), gw.tensor([3.0, 5.0]), "amax").tolist()
    [0.0, 5.0]
    """
    copy = input.clone(memory_format=contiguous_format)
    return deliver(scatter_reduce_(copy, dim, index, src, reduce, include_self=include_self), out)


@method
def index_reduce_(
    input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True
) -> Tensor:
    """`scatter_reduce_` for whole slices along `dim`, by "prod", "mean", "amax" or "amin"."""
    reduce = _reduction("index_reduce", reduce, ("prod", "mean", "amax", "amin"))
    _reduce_(sliced("index_reduce", input, dim, index, source, True), reduce, include_self)
    return input


@method
def index_reduce(
    input: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    reduce: str,
    *,
    include_self: bool = True,
    out: Tensor | None = None,
) -> Tensor:
    """`Tensor.index_reduce_` on a copy of `input`."""
    copy = input.clone(memory_format=contiguous_format)
    return deliver(index_reduce_(copy, dim, index, source, reduce, include_self=include_self), out)


_FLAT = Picks("put", (0,), 0, wraps=True, error=IndexError)


@method
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """A copy with `source` written, or added, at these positions of the flattened tensor."""
    return _put_flat_(input.clone(memory_format=contiguous_format), index, source, accumulate)


def _put_flat_(input: Tensor, index: Tensor, source: Tensor, accumulate: bool) -> Tensor:
    require_int64("put", index)
    if index.numel() != source.numel():
        raise IndexError(f"put: there are {index.numel()} positions for {source.numel()} values.")
    put_(input.view(input.numel()), index.flatten(), source.flatten(), _FLAT, bool(accumulate))
    return input


def _put_method(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    """`put` in place."""
    if input.is_contiguous():
        return _put_flat_(input, index, source, accumulate)
    return input.copy_(put(input, index, source, accumulate))


aliases(_put_method, "put_")

_checked_count = guard(
    "checked_count", "masked_scatter: the source has fewer elements than the mask has true ones."
)


@method
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy in which the places where the mask is true hold the elements of `source`, in order."""
    if mask.dtype is not dtypes.boolean:
        raise RuntimeError(f"masked_scatter: expected a bool mask, but got {mask.dtype.name}.")
    require_one_dtype("masked_scatter", input._layout, source._layout)
    shape = broadcast("masked_scatter", (input.shape, mask.shape))
    mask = mask.expand(shape).contiguous()
    counts = mask.flatten().cumsum(0)
    # The places before the first true one have a count of 0, and read a filler.
    values = cat([source.new_zeros(1), source.flatten()]).take(
        _checked_count(counts <= source.numel(), counts)
    )
    return where(mask, values.view(shape), input)


@method
def masked_scatter_(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    return overwrite(input, masked_scatter(input, mask, source))
