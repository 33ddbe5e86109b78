"""Reading images and volumes at arbitrary points, and the grids of points that affine maps give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from gradwell.core.autograd.engine import gradients_of
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import integers
from gradwell.core.tensor import Tensor
from gradwell.kernels import grid_sampling as kernels
from gradwell.ops.checks import require_floats
from gradwell.ops.joining import stack
from gradwell.ops.padding import pad
from gradwell.ops.ranges import linspace
from gradwell.runtime.launch import Launch

__all__ = ["grid_sampler", "grid_sampler_2d", "grid_sampler_3d"]

_MODES = ("bilinear", "nearest", "bicubic")
_PADDING_MODES = ("zeros", "border", "reflection")
_CUBIC_SLOPE = -0.75
_LONGEST_SIDE = 1 << 15  # for the kernels, whose positions in a plane have 32 bits

Edges = tuple[str, bool]  # the padding mode, and whether the corners are aligned


def _brought_inside(position: Tensor, size: int, padding_mode: str, align_corners: bool) -> Tensor:
    if padding_mode == "zeros":
        return position
    if padding_mode == "reflection" and size > 1:
        low, span = (0.0, size - 1) if align_corners else (-0.5, size)
        folded = (position - low).abs() % (2 * span)
        position = folded.where(folded < span, 2 * span - folded) + low
    position = position.masked_fill(position <= 0, 0)  # unlike `clamp`, with no gradient on the very edge
    return position.masked_fill(position >= size - 1, size - 1)


def _cubic_weights(fraction: Tensor) -> list[Tensor]:
    def near(x: Tensor) -> Tensor:
        return (x * (_CUBIC_SLOPE + 2) - (_CUBIC_SLOPE + 3)) * x * x + 1

    def far(x: Tensor) -> Tensor:
        return (((x - 5) * x + 8) * x - 4) * _CUBIC_SLOPE

    return [far(fraction + 1), near(fraction), near(1 - fraction), far(2 - fraction)]


def _taps(
    coordinate: Tensor, size: int, mode: str, padding_mode: str, align_corners: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """Along one axis, the pixels that each point reads in the padded input, and their weights."""
    position = (coordinate + 1) * ((size - 1) / 2) if align_corners else (coordinate + 1) * (size / 2) - 0.5
    if mode != "bicubic":
        position = _brought_inside(position, size, padding_mode, align_corners)
    if mode == "nearest":
        places, weights = [position.detach().round()], []
    else:
        below = position.detach().floor()
        fraction = position - below
        if mode == "bilinear":
            places, weights = [below, below + 1], [1 - fraction, fraction]
        else:
            places = [_brought_inside(below + k, size, padding_mode, align_corners) for k in range(-1, 3)]
            weights = _cubic_weights(fraction)
    return [(each.nan_to_num(-1).clamp(-1, size) + 1).long() for each in places], weights


def _gathered(input: Tensor, grid: Tensor, mode: str, padding_mode: str, align_corners: bool) -> Tensor:
    sizes = input.shape[2:]
    planes = pad(input, (1, 1) * len(sizes)).flatten(2)
    coordinates = grid.flatten(1, -2).movedim(2, 0).contiguous().unsqueeze(2).unbind(0)[::-1]
    taps = [_taps(each, size, mode, padding_mode, align_corners) for each, size in zip(coordinates, sizes)]
    shape = (*input.shape[:2], math.prod(grid.shape[1:-1]))

    def read(axis: int, offset: Tensor | None) -> Tensor:
        """The interpolation along the axes from this one on."""
        if offset is not None and axis == len(sizes):
            return planes.gather(2, offset.expand(shape))
        places, weights = taps[axis]
        values = (
            read(axis + 1, each if offset is None else each.add(offset, alpha=sizes[axis] + 2))
            for each in places
        )
        total = next(values) * weights[0] if weights else next(values)
        for value, weight in zip(values, weights[1:]):
            total = total.addcmul(value, weight)
        return total

    return read(0, None).reshape((*input.shape[:2], *grid.shape[1:-1]))


# The common case, bilinear images, has kernels. Their operands are contiguous.


def _launch(kernel: Any, x: Layout, grid: Layout, edges: Edges, *layouts: Layout) -> Launch:
    images, channels, height, width = x.shape
    points, padding = math.prod(grid.shape[1:3]), _PADDING_MODES.index(edges[0])
    sampling = kernels.Sampling(images, channels, height, width, points, padding, int(edges[1]))
    return kernel.prepare(*[each.buffer for each in layouts], sampling)


def _sampled_layout(x: Layout, grid: Layout, *, edges: Edges) -> Layout:
    return x.resized((*x.shape[:2], *grid.shape[1:3]))


def _gradient_layout(grad: Layout, x: Layout, grid: Layout, *, edges: Edges, of_grid: bool) -> Layout:
    return x.resized(grid.shape if of_grid else x.shape)


def _gradient_launch(
    grad: Layout, x: Layout, grid: Layout, out: Layout, *, edges: Edges, of_grid: bool
) -> Launch:
    return _launch(
        kernels.grid_gradient if of_grid else kernels.input_gradient, x, grid, edges, grad, x, grid, out
    )


def _definition(x: Tensor, grid: Tensor, *, edges: Edges) -> Tensor:
    return _gathered(x, grid, "bilinear", *edges)


def _gradient_definition(grad: Tensor, x: Tensor, grid: Tensor, *, edges: Edges, of_grid: bool) -> Any:
    return gradients_of(partial(_definition, edges=edges), [x, grid], [grad])[of_grid]


BILINEAR_SAMPLE = Primitive(
    "bilinear_sample",
    _sampled_layout,
    lambda x, grid, out, edges: _launch(kernels.sample, x, grid, edges, x, grid, out),
    [
        lambda grad, x, grid, edges: apply(
            BILINEAR_SAMPLE_BACKWARD, (grad.contiguous(), x, grid), (edges, False)
        ),
        lambda grad, x, grid, edges: apply(
            BILINEAR_SAMPLE_BACKWARD, (grad.contiguous(), x, grid), (edges, True)
        ),
    ],
    definition=_definition,
)
BILINEAR_SAMPLE_BACKWARD: Primitive = Primitive(
    "bilinear_sample_backward", _gradient_layout, _gradient_launch, definition=_gradient_definition
)


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """The values of images `(N, C, H, W)` at the points `(N, rows, columns, 2)`, and likewise for volumes.

    A point is (x, y) or (x, y, z), with x along the width, and the input spans -1 to 1: between the centres
    of its corner pixels with `align_corners`, and otherwise between their outer edges. `mode` is "bilinear",
    "nearest" or, for images, "bicubic". Outside lie "zeros", the "border", or the input's "reflection".
    """
    for argument, given, choices in ("mode", mode, _MODES), ("padding_mode", padding_mode, _PADDING_MODES):
        if given not in choices:
            raise ValueError(f"grid_sample: {argument} must be one of {choices}, but got {given!r}.")
    require_floats("grid_sample", input._layout, grid._layout)
    sizes = input.shape[2:]
    if (
        len(sizes) not in (2, 3)
        or grid.ndim != input.ndim
        or (grid.shape[0], grid.shape[-1]) != (input.shape[0], len(sizes))
    ):
        raise RuntimeError(
            "grid_sample: expected (N, C, H, W) with a grid of (N, H, W, 2), or (N, C, D, H, W) with "
            f"(N, D, H, W, 3), but got {tuple(input.shape)} and {tuple(grid.shape)}."
        )
    if 0 in sizes:
        raise RuntimeError(f"grid_sample: the input {tuple(input.shape)} has no pixels.")
    if mode == "bicubic" and len(sizes) == 3:
        raise RuntimeError("grid_sample: the mode 'bicubic' takes only 4D input.")
    if mode == "bilinear" and len(sizes) == 2 and not any(size > _LONGEST_SIDE for size in sizes):
        return apply(
            BILINEAR_SAMPLE, (input.contiguous(), grid.contiguous()), ((padding_mode, bool(align_corners)),)
        )
    return _gathered(input, grid, mode, padding_mode, bool(align_corners))


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    """`grid_sample`, with its modes numbered in the order in which it lists them."""
    if interpolation_mode not in range(3) or padding_mode not in range(3):
        raise RuntimeError(f"grid_sampler: modes are 0, 1 or 2, not {interpolation_mode} and {padding_mode}.")
    return grid_sample(input, grid, _MODES[interpolation_mode], _PADDING_MODES[padding_mode], align_corners)


grid_sampler_2d = grid_sampler_3d = grid_sampler


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid for `grid_sample` that maps each pixel of a result of shape `size` by an affine matrix.

    `theta` is `(N, 2, 3)` for images and `(N, 3, 4)` for volumes.
    """
    shape = integers((size,))
    if not theta.is_floating_point():
        raise ValueError(f"affine_grid: theta must be floating-point, but is {theta.dtype.name}.")
    if len(shape) not in (4, 5):
        raise NotImplementedError(f"affine_grid: size must have 4 or 5 numbers, but is {shape}.")
    sizes = shape[2:]
    if theta.shape[1:] != (len(sizes), len(sizes) + 1):
        raise ValueError(
            f"affine_grid: the size {shape} needs a theta of (N, {len(sizes)}, {len(sizes) + 1}), "
            f"but got {tuple(theta.shape)}."
        )
    if any(each < 1 for each in shape):
        raise ValueError(f"affine_grid: the size must be positive, but is {shape}.")
    if theta.shape[0] != shape[0]:
        raise RuntimeError(f"affine_grid: {theta.shape[0]} matrices don't suit a batch of {shape[0]}.")
    columns = [theta.new_ones(sizes)]
    for axis, count in enumerate(sizes):
        end = 1 if align_corners and count > 1 else (count - 1) / count
        along = linspace(-end, end, count, dtype=theta.dtype, device=theta.device)
        columns.insert(0, along.view(count, *[1] * (len(sizes) - axis - 1)).expand(sizes))
    return (stack(columns, -1).flatten(0, -2) @ theta.transpose(1, 2)).reshape(shape[0], *sizes, len(sizes))
