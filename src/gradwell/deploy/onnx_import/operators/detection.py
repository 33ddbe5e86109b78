"""The operators of object detectors: suppressing boxes, and sampling at computed places."""

import math
from functools import reduce
from typing import Literal

from gradwell import ops
from gradwell.core import dtypes
from gradwell.core.tensor import Tensor
from gradwell.deploy.onnx_import.operators.shapes import along
from gradwell.deploy.onnx_import.operators.windows import PerAxis, Windows
from gradwell.deploy.onnx_import.registry import Flag, operator
from gradwell.deploy.onnx_import.values import Float, Int


@operator("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Int | None = None,
    overlap: Float | None = None,
    least_score: Float | None = None,
    *,
    center_point_box: Flag,
) -> Tensor:
    first, second = boxes.detach().chunk(2, -1)
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs, chosen = first.minimum(second), first.maximum(second), []
    for example, (low, high) in enumerate(zip(lows, highs)):
        areas = (high - low).prod(-1)
        for label, own in enumerate(scores.detach()[example]):
            left = own.sort(descending=True, stable=True).indices
            left = left if least_score is None else left[own[left] > least_score]
            for _ in range(most or 0):
                if not len(left):
                    break
                best, left = int(left[0]), left[1:]
                chosen.append((example, label, best))
                shared = (high[left].minimum(high[best]) - low[left].maximum(low[best])).clamp(min=0).prod(-1)
                left = left[~(shared / (areas[left] + areas[best] - shared) > (overlap or 0.0))]
    return ops.tensor(chosen, dtype=dtypes.int64).view(len(chosen), 3)


def _corners(images: Tensor, examples: Tensor, rows: Tensor, columns: Tensor) -> list[Tensor]:
    """The four terms of bilinear sampling at each place, with the channels last. Outside there are zeros."""

    def neighbors(places: Tensor, size: int) -> list[tuple[Tensor, Tensor]]:
        low = places.floor()
        pairs = (low, 1 - (places - low)), (low + 1, places - low)
        return [(at.long().clamp(0, size - 1), share * ((at >= 0) & (at < size))) for at, share in pairs]

    pixels = images.permute(0, 2, 3, 1)
    return [
        pixels[examples, row, column] * (row_share * column_share).unsqueeze(-1)
        for row, row_share in neighbors(rows, images.shape[2])
        for column, column_share in neighbors(columns, images.shape[3])
    ]


@operator("RoiAlign")
def roi_align(
    x: Tensor,
    rois: Tensor,
    examples: Tensor,
    *,
    mode: Literal["avg", "max"],
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "output_half_pixel",
) -> Tensor:
    is_centered, bins = coordinate_transformation_mode == "half_pixel", (output_height, output_width)
    starts, ends = (each.flip(1) * spatial_scale - 0.5 * is_centered for each in rois.chunk(2, 1))
    extents = ends - starts if is_centered else (ends - starts).clamp(min=1)

    def pooled(part: slice, samples: list[int]) -> Tensor:
        """Of some regions, with so many samples along each side of a bin."""
        places, inside = [], []
        for axis, (count, each, size) in enumerate(zip(bins, samples, x.shape[2:])):
            fractions = (ops.arange(count * each, dtype=x.dtype) + 0.5) / (count * each)
            at = (starts[part, axis, None] + extents[part, axis, None] * fractions).unsqueeze(2 - axis)
            places.append(at.clamp(0, size - 1))
            inside.append((at >= -1) & (at <= size))
        terms = _corners(x, examples[part, None, None], *places)
        values = reduce(ops.add if mode == "avg" else ops.maximum, terms)
        values = values.where((inside[0] & inside[1]).unsqueeze(-1), 0)
        values = values.unflatten(2, (bins[1], samples[1])).unflatten(1, (bins[0], samples[0]))
        return (values.mean((2, 4)) if mode == "avg" else values.amax((2, 4))).permute(0, 3, 1, 2)

    if sampling_ratio > 0 or not rois.shape[0]:
        return pooled(slice(None), [max(sampling_ratio, 1)] * 2)
    counts = [[max(math.ceil(n / count), 1) for n, count in zip(each, bins)] for each in extents.tolist()]
    return ops.cat([pooled(slice(at, at + 1), samples) for at, samples in enumerate(counts)])


@operator("DeformConv")
def deformable_conv(
    x: Tensor,
    weight: Tensor,
    offsets: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: PerAxis = None,
    strides: PerAxis = None,
    dilations: PerAxis = None,
    pads: PerAxis = None,
) -> Tensor:
    if x.ndim != 4:
        raise NotImplementedError(f"DeformConv takes images, and not the shape {tuple(x.shape)}.")
    taps, steps, gaps, before, _ = Windows.of(kernel_shape or weight.shape[2:], strides, dilations, pads)
    batch, sizes = x.shape[0], offsets.shape[2:]
    planes = batch * offset_group
    shifts = offsets.reshape(planes, *taps, 2, *sizes)
    rows, columns = (
        shifts[:, :, :, axis]
        + along(ops.arange(taps[axis]) * gaps[axis], 1 + axis, 5)
        + along(ops.arange(sizes[axis]) * steps[axis] - before[axis], 3 + axis, 5)
        for axis in range(2)
    )
    images = x.reshape(planes, x.shape[1] // offset_group, *x.shape[2:])
    met = reduce(ops.add, _corners(images, along(ops.arange(planes), 0, 5), rows, columns))
    met = met if mask is None else met * mask.reshape(planes, *taps, *sizes, 1)
    patches = met.movedim(-1, 1).reshape(batch, group, math.prod(weight.shape[1:]), math.prod(sizes))
    result = (weight.flatten(1).unflatten(0, (group, -1)) @ patches).reshape(batch, weight.shape[0], *sizes)
    return result if bias is None else result + along(bias, 1, 4)
