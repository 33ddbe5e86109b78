"""Reshaped and broadcast views, diagonals, triangles, and copies that reverse, rotate or repeat."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

from gradwell.core import dtypes, shapes
from gradwell.core.autograd.nodes import PartialGradient
from gradwell.core.dispatch import apply, apply_view
from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.primitive import Primitive, View
from gradwell.core.shapes import (
    Dims,
    Ints,
    Size,
    as_index,
    contiguous_format,
    either,
    has_negative,
    integers,
    wrap_dim,
    wrap_dims,
)
from gradwell.core.tensor import Tensor
from gradwell.kernels.extremes import least
from gradwell.ops.attach import aliases, deliver, method, numpy_keywords
from gradwell.ops.checks import require_tensors
from gradwell.ops.copying import launch_copy
from gradwell.ops.joining import cat
from gradwell.ops.ranges import arange
from gradwell.ops.striding import as_strided
from gradwell.ops.views import EXPAND, PERMUTE, VIEW, Shape, slice_along
from gradwell.runtime.launch import Given, Launch

__all__ = [
    "as_strided", "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_shapes", "broadcast_tensors",
    "broadcast_to", "diag", "diag_embed", "diagonal", "flip", "fliplr", "flipud", "meshgrid", "moveaxis",
    "movedim", "ravel", "repeat_interleave", "roll", "rot90", "tile", "trace", "tril", "triu", "unflatten",
]  # fmt: skip


def _count_to(stop: int, like: Tensor) -> Tensor:
    return arange(stop, device=like.device)


@method
def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """A view with one dimension made into several, of which one size may be -1."""
    shape = input._layout.shape
    dim, sizes = wrap_dim(dim, len(shape)), integers((sizes,))
    if not sizes or not shape:
        raise RuntimeError(f"unflatten: a tensor of shape {shape} can't take the sizes {sizes}.")
    resolved = sizes
    if sizes.count(-1) == 1 and (known := math.prod([size for size in sizes if size != -1])) > 0:
        resolved = tuple([shape[dim] // known if size == -1 else size for size in sizes])
    if math.prod(resolved) != shape[dim] or has_negative(resolved):
        raise RuntimeError(
            f"unflatten: the sizes {sizes} don't multiply to {shape[dim]}, in dimension {dim}."
        )
    return apply_view(VIEW, input, (shape[:dim] + resolved + shape[dim + 1 :],))


@lru_cache(1024)
def _moved_order(ndim: int, source: Ints, destination: Ints) -> Ints:
    moved, places = wrap_dims(source, ndim), wrap_dims(destination, ndim)
    if len(moved) != len(places):
        raise RuntimeError(
            f"movedim: the source {source} and the destination {destination} differ in length."
        )
    order = [dim for dim in range(ndim) if dim not in moved]
    for place, dim in sorted(zip(places, moved)):
        order.insert(place, dim)
    return tuple(order[:ndim])


@method
def movedim(input: Tensor, source: Dims, destination: Dims) -> Tensor:
    """A view with some dimensions moved to new places. The others keep their order."""
    order = _moved_order(input._layout.ndim, integers((source,)), integers((destination,)))
    return apply_view(PERMUTE, input, (order,))


moveaxis = aliases(movedim, "moveaxis")


@method
def ravel(input: Tensor) -> Tensor:
    """All elements as a contiguous vector: a view if it can be."""
    return apply_view(VIEW, input.contiguous(), ((input._layout.numel,),))


@method
def broadcast_to(input: Tensor, size: Sequence[int]) -> Tensor:
    """A view stretched to a shape, like `expand`."""
    return input.expand(size)


def broadcast_shapes(*all_shapes: Shape) -> Size:
    """The shape that all of these stretch to."""
    sizes = [integers((shape,)) for shape in all_shapes]
    if any(size < 0 for shape in sizes for size in shape):
        raise ValueError(f"broadcast_shapes: a size can't be negative, as in {sizes}.")
    return Size(shapes.broadcast("broadcast_shapes", sizes))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, all stretched to one shape."""
    shape = shapes.broadcast("broadcast_tensors", (each.shape for each in tensors))
    return tuple(each if each.shape == shape else each.expand(shape) for each in tensors)


def _at_least(tensors: Sequence[Any], *indices: Any) -> Any:
    """Each tensor, indexed by the entry for its number of dimensions if there is one."""
    given = tensors[0] if len(tensors) == 1 else tensors
    if isinstance(given, Tensor):
        return given[indices[given.ndim]] if given.ndim < len(indices) else given
    if not isinstance(given, tuple | list):
        raise TypeError(f"atleast_{len(indices)}d: expected tensors, but got {type(given).__name__}.")
    return tuple(_at_least([each], *indices) for each in given)


def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, or a view of it with one dimension if it has none."""
    return _at_least(tensors, None)


def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor, or a view of it as one row if it has fewer than two dimensions."""
    return _at_least(tensors, (None, None), None)


def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Each tensor with at least three dimensions: (n,) becomes (1, n, 1), and (m, n) becomes (m, n, 1)."""
    return _at_least(tensors, (None, None, None), (None, ..., None), (..., None))


def meshgrid(*tensors: Tensor | Sequence[Tensor], indexing: str | None = None) -> tuple[Tensor, ...]:
    """Views of vectors on their common grid, each along its own dimension. "xy" swaps the first two."""
    vectors: Any = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], tuple | list) else tensors
    if indexing not in (None, "ij", "xy"):
        raise RuntimeError(f"meshgrid: indexing must be 'ij' or 'xy', and not {indexing!r}.")
    layouts = [each._layout for each in vectors]
    if len({(each.dtype, each.device) for each in layouts}) != 1 or max([each.ndim for each in layouts]) > 1:
        found = [(each.dtype.name, each.shape) for each in layouts]
        raise RuntimeError(f"meshgrid: expected vectors of one dtype, on one device, but got {found}.")
    dims = list(range(len(vectors)))
    if indexing == "xy":
        dims[:2] = dims[:2][::-1]
    shape, ones, grids = tuple([layouts[dim].numel for dim in dims]), (1,) * len(dims), []
    for vector, own in zip(vectors, dims):
        line = apply_view(VIEW, vector, ((*ones[:own], shape[own], *ones[own + 1 :]),))
        grids.append(apply_view(EXPAND, line, (shape,)))
    return tuple(grids)


def _diagonal_layout(x: Layout, *, dims: Ints) -> Layout:
    others = [dim for dim in range(x.ndim) if dim not in dims]
    return x.viewed(
        [*(x.shape[dim] for dim in others), reduce(least, [x.shape[dim] for dim in dims])],
        [*(x.strides[dim] for dim in others), sum(x.strides[dim] for dim in dims)],
    )


DIAGONAL: View = View(
    "diagonal",
    _diagonal_layout,
    lambda grad, layouts, dims: PartialGradient.of_view(
        grad, layouts[0].shape, lambda x: apply(DIAGONAL, (x,), (dims,))
    ),
)


@method
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of a diagonal, as the last dimension. A positive offset is above the main one."""
    dims = wrap_dims((dim1, dim2), input.ndim)
    if offset:
        input = slice_along(input, dims[offset > 0], slice(abs(offset), None))
    return apply_view(DIAGONAL, input, (dims,))


@method
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Square matrices in `dim1` and `dim2`, with the last dimension of `input` on a diagonal of each."""
    shape, side = list(input.shape[:-1]), input.size(-1) + abs(offset)
    for dim in sorted(wrap_dims((dim1, dim2), input.ndim + 1)):
        shape.insert(dim, side)
    result = input.new_zeros(shape)
    diagonal(result, offset, dim1, dim2).copy_(input)
    return result


@method
def diag(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The square matrix with a vector on a diagonal, or a copy of that diagonal of a matrix."""
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag: expected a vector or a matrix, but got shape {tuple(input.shape)}.")
    return deliver(diag_embed(input, diagonal) if input.ndim == 1 else input.diagonal(diagonal).clone(), out)


@method
def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's main diagonal."""
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got shape {tuple(input.shape)}.")
    return diagonal(input).sum()


_FAR = 1 << 62  # past any size


def _beyond(name: str, input: Tensor, diagonal: int) -> Tensor:
    """A mask of what lies outside a triangle."""
    if input.ndim < 2:
        raise RuntimeError(f"{name}: expected at least 2 dimensions, but got shape {tuple(input.shape)}.")
    rows, columns = input.shape[-2:] if input.numel() else (1, 1)
    shift = as_index(diagonal)
    edge = _count_to(rows, input).unsqueeze(1) + (
        max(-_FAR, min(shift, _FAR)) if type(shift) is int else shift
    )
    return _count_to(columns, input) > edge if name == "tril" else _count_to(columns, input) < edge


@method
def tril(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Matrices with zeros above a diagonal. A positive `diagonal` is above the main one."""
    return deliver(input.masked_fill(_beyond("tril", input, diagonal), 0).contiguous(), out)


@method
def triu(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """Matrices with zeros below a diagonal. A positive `diagonal` is above the main one."""
    return deliver(input.masked_fill(_beyond("triu", input, diagonal), 0).contiguous(), out)


@method
def tril_(input: Tensor, diagonal: int = 0) -> Tensor:
    """`tril` in place."""
    return input.masked_fill_(_beyond("tril", input, diagonal), 0)


@method
def triu_(input: Tensor, diagonal: int = 0) -> Tensor:
    """`triu` in place."""
    return input.masked_fill_(_beyond("triu", input, diagonal), 0)


def _flipped_layout(x: Layout, *, dims: Ints) -> Layout:
    require_tensors("flip", x)
    return x.like()


def _flip_launch(x: Layout, out: Layout, *, dims: Ints) -> Launch:
    """A copy that starts from the far end of each flipped dimension, and steps backward."""
    copy = launch_copy(x.viewed(x.shape, [-s if dim in dims else s for dim, s in enumerate(x.strides)]), out)
    far = sum((n - 1) * s for dim, (n, s) in enumerate(zip(x.shape, x.strides)) if dim in dims)
    return copy.taking(Given(0, far * x.dtype.itemsize), Given(1))


FLIP: Primitive = Primitive(
    "flip", _flipped_layout, _flip_launch, [lambda grad, dims: flip(grad, dims)], moves_only=True
)


@method
def flip(input: Tensor, *flipped: Dims, dims: Dims | None = None) -> Tensor:
    """A copy with the order of the elements reversed along these dimensions."""
    if not flipped and dims is None:
        raise TypeError("flip needs the argument `dims`.")
    return apply(FLIP, (input,), (wrap_dims(integers(either(flipped, dims) or (None,)), input.ndim),))


def _flip_existing(name: str, input: Tensor, dim: int) -> Tensor:
    if input.ndim <= dim:
        raise RuntimeError(f"{name}: a tensor of shape {tuple(input.shape)} has no dimension {dim}.")
    return flip(input, dim)


@method
def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    return _flip_existing("flipud", input, 0)


@method
def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    return _flip_existing("fliplr", input, 1)


@method
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy given `k` quarter turns, from the first of `dims` towards the second."""
    if len(dims) != 2 or not all(-input.ndim <= dim < input.ndim for dim in dims):
        raise RuntimeError(f"rot90: expected two dimensions of {tuple(input.shape)}, but got {dims}.")
    (first, second), turns = wrap_dims(dims, input.ndim), operator.index(k) % 4
    if turns % 2:
        return flip(input, second if turns == 1 else first).transpose(first, second)
    return flip(input, first, second) if turns else input.clone(memory_format=contiguous_format)


@method
def roll(input: Tensor, shifts: Dims, dims: Dims | None = None) -> Tensor:
    """A copy with elements moved along dimensions, round the end to the start. Flat without `dims`."""
    steps, along = integers((shifts,)), () if dims is None else integers((dims,))
    if not along and len(steps) == 1:
        return roll(ravel(input), steps, 0).view(input.shape)
    if not steps or len(steps) != len(along):
        raise RuntimeError(f"roll: expected one shift for each dimension, but got {steps} for {along}.")
    for step, dim in zip(steps, along):
        size = input.size(dim)
        moved = step % size if size else 0
        input = cat(input.split([size - moved, moved], dim)[::-1], dim)
    return input


@method
def repeat(input: Tensor, *counts: Shape, repeats: Sequence[int] | None = None) -> Tensor:
    """Copies of the whole tensor, so many along each dimension. Extra counts add dimensions in front."""
    repeats = integers(either(counts, repeats))
    if len(repeats) < input.ndim or has_negative(repeats):
        raise RuntimeError(
            f"repeat: a tensor of shape {tuple(input.shape)} can't be repeated {repeats} times."
        )
    sizes = (1,) * (len(repeats) - input.ndim) + tuple(input.shape)
    spaced = input.view([each for size in sizes for each in (1, size)])
    tiles = spaced.expand([each for pair in zip(repeats, sizes) for each in pair])
    return tiles.clone(memory_format=contiguous_format).view(list(map(operator.mul, repeats, sizes)))


@method
def tile(input: Tensor, *counts: Shape, dims: Sequence[int] | None = None) -> Tensor:
    """`repeat`, where the counts may leave out the first dimensions."""
    dims = integers(either(counts, dims))
    return repeat(input, (1,) * (input.ndim - len(dims)) + dims)


def _run_numbers(repeats: Tensor, total: int | None) -> Tensor:
    """Each position of `repeats`, as many times as it says."""
    if repeats.ndim != 1 or repeats.dtype not in (dtypes.int64, dtypes.int32):
        raise RuntimeError(
            f"repeat_interleave: repeats must be a vector of int64 or int32, not {repeats.dtype.name} "
            f"{tuple(repeats.shape)}."
        )
    ends = repeats.cumsum(0)
    if modes.capture and total is not None:
        fits = (repeats >= 0).all() & (ends >= 0).all() & (repeats.sum() == total)
        modes.capture.require(
            fits, lambda: RuntimeError("repeat_interleave: the repeats don't make output_size.")
        )
    elif total is None or not repeats.is_meta:
        if ((repeats < 0) | (ends < 0)).any():
            raise RuntimeError("repeat_interleave: repeats can not be negative, nor overflow in their sum.")
        total = _checked_total(int(ends[-1]) if len(ends) else 0, total)
    starts = repeats.new_zeros(total + 1).index_put_((ends,), repeats.new_ones(()), accumulate=True)
    return starts[:-1].cumsum(0, dtype=repeats.dtype)


def _checked_total(total: int, output_size: int | None) -> int:
    if output_size not in (None, total):
        raise RuntimeError(f"repeat_interleave: output_size is {output_size}, but the repeats make {total}.")
    return total


@method
@numpy_keywords
def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Each slice along `dim` repeated on the spot: all alike, or each as a vector says. Flat without `dim`.

    Alone, `input` is the repeats of the numbers 0, 1, 2 and so on.

    >>> gw.tensor([5, 7]).repeat_interleave(gw.tensor([2, 1]))
    tensor([5, 5, 7])
    """
    if repeats is None:
        return _run_numbers(input, output_size)
    input, dim = (input.flatten(), 0) if dim is None else (input, wrap_dim(dim, input.ndim))
    size = input.size(dim)
    if isinstance(repeats, Tensor):
        if repeats.shape not in ((), (1,), (size,)):
            raise RuntimeError(
                f"repeat_interleave: repeats of shape {tuple(repeats.shape)} don't fit a size of {size}."
            )
        return input.index_select(dim, _run_numbers(repeats.expand(size), output_size))
    if operator.index(repeats) < 0:
        raise RuntimeError(f"repeat_interleave: repeats can not be negative, and it is {repeats}.")
    _checked_total(size * repeats, output_size)
    copies = input.unsqueeze(dim + 1).expand(*input.shape[: dim + 1], repeats, *input.shape[dim + 1 :])
    return copies.clone(memory_format=contiguous_format).flatten(dim, dim + 1)
