"""Gathers, scatters, and operators that pick by value."""

from typing import Literal

from gradwell import ops
from gradwell.core import dtypes
from gradwell.core.dispatch import apply
from gradwell.core.shapes import contiguous_format, wrap_dim
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.operators.shapes import along
from gradwell.deploy.onnx_import.registry import Flag, operator
from gradwell.deploy.onnx_import.values import Int, Known, Value, as_tensor
from gradwell.ops.picking import TAKE, Picks, put_
from gradwell.ops.scattering import COMBINE

Reduction = Literal["none", "add", "mul", "max", "min", "mean"]
_COMBINATIONS = {"mul": "prod", "max": "amax", "min": "amin"}


def _picks(name: str, dims: tuple[int, ...], place: int | None) -> Picks:
    return Picks(name, dims, place, wraps=True, error=IndexError)


@operator("Gather")
def gather(data: Tensor, indices: Value, *, axis: int) -> Tensor:
    axis = wrap_dim(axis, data.ndim)
    if isinstance(indices, Known) and not indices.shape:
        return data.select(axis, indices.elements[0])
    return apply(TAKE, (data, as_tensor(indices)), (_picks("Gather", (axis,), axis),))


@operator("GatherElements")
def gather_elements(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    return apply(TAKE, (data, indices), (_picks("GatherElements", (wrap_dim(axis, data.ndim),), None),))


def _by_coordinates(name: str, data: Tensor, indices: Tensor) -> tuple[Tensor, Picks]:
    """For indices whose last axis runs over the first axes of the data."""
    if not 1 <= (count := int(indices.size(-1))) <= data.ndim:
        raise ValueError(
            f"Indices of shape {tuple(indices.shape)} can't index the shape {tuple(data.shape)}."
        )
    return indices.select(-1, 0) if count == 1 else indices, _picks(name, tuple(range(count)), 0)


@operator("GatherND")
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if batch_dims:
        batches = [
            along(ops.arange(size, dtype=indices.dtype), axis, indices.ndim).expand(*indices.shape[:-1], 1)
            for axis, size in enumerate(data.shape[:batch_dims])
        ]
        indices = ops.cat([*batches, indices], -1)
    indices, picks = _by_coordinates("GatherND", data, indices)
    return apply(TAKE, (data, indices), (picks,))


def _scattered(data: Tensor, updates: Tensor, indices: Tensor, picks: Picks, reduction: str) -> Tensor:
    if reduction == "mean":
        counts = put_(ops.ones(data.shape, dtype=dtypes.int64), indices, 1, picks, accumulates=True)
        if data.is_floating_point():
            return (_scattered(data.double(), updates.double(), indices, picks, "add") / counts).to(
                data.dtype
            )
        sums = _scattered(data.long(), updates.long(), indices, picks, "add")
        return (sums // counts).to(data.dtype)
    result = data.clone(memory_format=contiguous_format)
    if reduction in _COMBINATIONS:
        return apply(COMBINE, (result, indices, updates), (picks, _COMBINATIONS[reduction]), (result,))
    return put_(result, indices, updates, picks, accumulates=reduction == "add")


@operator("ScatterElements", "Scatter")
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: Reduction = "none"
) -> Tensor:
    picks = _picks("ScatterElements", (wrap_dim(axis, data.ndim),), None)
    return _scattered(data, updates, indices, picks, reduction)


@operator("ScatterND")
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: Reduction = "none") -> Tensor:
    return _scattered(data, updates, *_by_coordinates("ScatterND", data, indices), reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    starts: Tensor | None = None,
    *,
    axis: int,
    mode: Literal["linear", "circular"],
) -> Tensor:
    places = along(ops.arange(update.size(axis)), axis, cache.ndim)
    places = places if starts is None else places + along(starts, 0, cache.ndim)
    places = places % cache.size(axis) if mode == "circular" else places
    return cache.scatter(axis, places.expand(update.shape), update)


@operator("TopK")
def top_k(x: Tensor, k: Int, *, axis: int, largest: Flag = 1, sorted: Flag = 1) -> tuple[Tensor, ...]:
    return tuple(ops.topk(x, k, axis, bool(largest), bool(sorted)))


@operator("NonZero")
def nonzero(x: Tensor) -> Tensor:
    return x.nonzero().t()


@operator("Compress")
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    return (x.flatten() if axis is None else x).index_select(axis or 0, condition.nonzero().flatten())


@operator("Unique")
def unique(x: Tensor, *, sorted: Flag, axis: int | None = None) -> tuple[Tensor, ...]:
    values, inverse, counts = ops.unique(x.flatten() if axis is None else x, True, True, True, axis)
    places = ops.arange(len(inverse))
    firsts = counts.scatter_reduce(0, inverse, places, "amin", include_self=False)
    if sorted:
        return values, firsts, inverse, counts
    order = firsts.argsort()
    return values.index_select(axis or 0, order), firsts[order], order.argsort()[inverse], counts[order]
