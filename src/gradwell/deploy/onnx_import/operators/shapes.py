"""Operators that measure, reshape, cut and join."""

import itertools
import math
from typing import Literal

from gradwell import ops
from gradwell.core import dtypes
from gradwell.core.shapes import Symbolic, wrap_dim, wrap_dims
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.registry import Flag, operator
from gradwell.deploy.onnx_import.values import Float, Int, Ints, Known, Value, holds
from gradwell.graph.symbols import lowest, maximum, minimum
from gradwell.ops.views import slice_along

_FAR = 1 << 20  # a slice's end from here on is how exporters say "to the end"
_BEYOND_ANY_SIZE = 1 << 62


@operator("Identity", folds=False)
def identity(x: Value) -> Value:
    return x


@operator("Shape", folds=False)
def shape_of(data: Value, *, start: int = 0, end: int | None = None) -> Known:
    sizes = tuple(data.shape)[start:end]
    return Known(sizes, (len(sizes),), dtypes.int64)


@operator("Size", folds=False)
def size_of(data: Value) -> Known:
    return Known.scalar(math.prod(data.shape))


@operator("Reshape")
def reshape(data: Tensor, shape: Ints, *, allowzero: Flag = 0) -> Tensor:
    return data.reshape([data.size(at) if not allowzero and n == 0 else n for at, n in enumerate(shape)])


@operator("Flatten")
def flatten(data: Tensor, *, axis: int) -> Tensor:
    return data.reshape(math.prod(data.shape[:axis]), math.prod(data.shape[axis:]))


@operator("Squeeze")
def squeeze(data: Tensor, axes: Ints | None = None) -> Tensor:
    dropped = wrap_dims(axes, data.ndim) if axes else [at for at, n in enumerate(data.shape) if holds(n == 1)]
    if not all(holds(data.shape[at] == 1) for at in dropped):
        raise ValueError(f"Can't squeeze the axes {axes} of the shape {tuple(data.shape)}.")
    return data.reshape([n for at, n in enumerate(data.shape) if at not in dropped])


@operator("Unsqueeze")
def unsqueeze(data: Tensor, axes: Ints) -> Tensor:
    for axis in sorted(wrap_dims(axes, data.ndim + len(axes))):
        data = data.unsqueeze(axis)
    return data


@operator("Transpose")
def transpose(data: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return data.permute(perm or range(data.ndim)[::-1])


@operator("Expand")
def expand(data: Tensor, shape: Ints) -> Tensor:
    def stretched(old: int, new: int) -> int:
        if (old == 1) is True and new >= 0:
            return new
        if (new == 1) is True or holds(new == old) or holds(new == 1):
            return old
        if new < 0 or not holds(old == 1):
            raise ValueError(f"Can't expand the shape {tuple(data.shape)} to {shape}.")
        return new

    pairs = itertools.zip_longest(data.shape[::-1], shape[::-1], fillvalue=1)
    return data.expand([stretched(*each) for each in pairs][::-1])


@operator("Tile")
def tile(data: Tensor, repeats: Ints) -> Tensor:
    if len(repeats) != data.ndim:
        raise ValueError(f"The shape {tuple(data.shape)} needs a count for each axis, but got {repeats}.")
    return data.repeat(repeats)


@operator("Concat")
def concat(*tensors: Tensor, axis: int) -> Tensor:
    return ops.cat(tensors, axis) if len(tensors) > 1 else tensors[0]


def pieces(data: Tensor, sizes: list[int], axis: int) -> list[Tensor]:
    if any(each < 0 for each in sizes) or not holds(sum(sizes) == data.size(axis)):
        raise ValueError(f"Can't split axis {axis} of the shape {tuple(data.shape)} into {sizes}.")
    return [data.narrow(axis, *each) for each in zip(itertools.accumulate(sizes, initial=0), sizes)]


@operator("Split")
def split(
    data: Tensor, split: Ints | None = None, *, axis: int, outputs: int, num_outputs: int | None = None
) -> tuple[Tensor, ...]:
    if not split:
        most = (data.size(axis) + outputs - 1) // outputs
        split = [most] * (outputs - 1) + [data.size(axis) - most * (outputs - 1)]
    if len(split) != outputs or num_outputs not in (None, outputs):
        raise ValueError(f"The node has {outputs} outputs, and asks for {num_outputs or len(split)}.")
    return tuple(pieces(data, split, axis))


@operator("Slice")
def slice_(
    data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    dims = wrap_dims(axes or range(len(starts)), data.ndim)
    for axis, start, end, step in zip(dims, starts, ends, steps or [1] * len(starts), strict=True):
        size = data.shape[axis]
        if step < 0:  # a position counts from the other end of the flipped axis
            start = maximum(start, -size) if size else start
            data, start, end, step = data.flip(axis), -1 - start, -1 - end, -step
        is_far = not isinstance(end, Symbolic) and end >= _FAR and (end >= _BEYOND_ANY_SIZE or size <= end)
        data = slice_along(data, axis, slice(start, None if is_far else end, step))
    return data


@operator("Pad")
def pad(
    data: Tensor,
    pads: Ints,
    value: Float | None = None,
    axes: Ints | None = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"],
) -> Tensor:
    dims = range(data.ndim) if axes is None else wrap_dims(axes, data.ndim)
    sides = dict(zip(dims, zip(pads[: len(dims)], pads[len(dims) :], strict=True), strict=True))
    if mode == "constant":
        widths = [width for axis in reversed(range(data.ndim)) for width in sides.get(axis, (0, 0))]
        if any(lowest(each) < 0 for each in widths):  # a cut may reach into the padding of the other side
            data = ops.constant_pad_nd(data, [maximum(each, 0) for each in widths], value or 0)
            widths = [minimum(each, 0) for each in widths]
        return ops.constant_pad_nd(data, widths, 0 if value is None else value)
    for axis, (before, after) in sides.items():
        cut = max(-before, 0), max(-after, 0)
        data = data.narrow(axis, cut[0], size := data.shape[axis] - sum(cut))
        if before > 0 or after > 0:
            places = ops.arange(-max(before, 0), size + max(after, 0))
            if mode == "reflect":
                places = size - 1 - (places % maximum(2 * size - 2, 1) - (size - 1)).abs()
            data = data.index_select(axis, places % size if mode == "wrap" else places.clamp(0, size - 1))
    return data


Order = Literal["DCR", "CRD"]  # whether a pixel's place in its block, or its channel, varies slowest


@operator("DepthToSpace")
def depth_to_space(data: Tensor, *, blocksize: int, mode: Order = "DCR") -> Tensor:
    (batch, depth, rows, columns), side = data.shape, blocksize
    channels = depth // (side * side)
    if mode == "DCR":
        blocks = data.reshape(batch, side, side, channels, rows, columns).permute(0, 3, 4, 1, 5, 2)
    else:
        blocks = data.reshape(batch, channels, side, side, rows, columns).permute(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, rows * side, columns * side)


@operator("SpaceToDepth")
def space_to_depth(data: Tensor, *, blocksize: int, mode: Order = "DCR") -> Tensor:
    (batch, channels, rows, columns), side = data.shape, blocksize
    blocks = data.reshape(batch, channels, rows // side, side, columns // side, side)
    blocks = blocks.permute((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return blocks.reshape(batch, channels * side * side, rows // side, columns // side)


@operator("Trilu")
def triangle(data: Tensor, k: Int = 0, *, upper: Flag) -> Tensor:
    return data.triu(k) if upper else data.tril(k)


def along(vector: Tensor, axis: int, ndim: int) -> Tensor:
    """A vector as it broadcasts along one axis of a tensor."""
    return vector.reshape(vector.numel(), *[1] * (ndim - 1 - wrap_dim(axis, ndim)))


@operator("ReverseSequence")
def reverse_sequence(data: Tensor, lengths: Tensor, *, batch_axis: Flag, time_axis: Flag) -> Tensor:
    times = along(ops.arange(data.shape[time_axis]), time_axis, data.ndim)
    lengths = along(lengths, batch_axis, data.ndim)
    return data.gather(time_axis, ops.where(times < lengths, lengths - 1 - times, times).expand(data.shape))


@operator("Dropout")
def dropout(
    data: Tensor, ratio: Float | None = None, training_mode: Int = 0, *, outputs: int, seed: int = 0
) -> tuple[Tensor, ...]:
    if training_mode and ratio != 0:
        raise NotImplementedError(
            "Dropout with `training_mode` isn't supported. Export the model in eval mode."
        )
    return (data, ops.ones(data.shape, dtype=dtypes.boolean)) if outputs > 1 else (data,)
