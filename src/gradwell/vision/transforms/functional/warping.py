"""Rotations, affine maps and perspective.

Each is a 3x3 matrix that takes a point of the result to the point of the image that it shows. Points are
(x, y, 1) in pixels from the top left corner, so the first pixel's centre is at 0.5.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from gradwell import ops
from gradwell.core.tensor import Tensor
from gradwell.ops.grid_sampling import grid_sample
from gradwell.vision.transforms.functional.images import (
    Fill,
    Interpolation,
    InterpolationMode,
    Picture,
    fill_values,
    get_image_size,
    interpolation_mode,
    is_tensor,
    on_float_batch,
    pair,
    per_channel,
    pillow_fill,
    pillow_filter,
)

__all__ = ["affine", "perspective", "rotate"]

Point = Sequence[float]


def _shift(x: float, y: float) -> np.ndarray:
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1.0]])


def _turn(degrees: float) -> np.ndarray:
    """Clockwise, since y runs down."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])


def _about(img: Picture, center: Point | None, matrix: np.ndarray) -> np.ndarray:
    x, y = [each / 2 for each in get_image_size(img)] if center is None else center
    return _shift(x, y) @ matrix @ _shift(-x, -y)


def _grid(batch: Tensor, matrix: np.ndarray, size: Sequence[int]) -> Tensor:
    """For `grid_sample`, in which the image spans -1 to 1."""
    width, height = get_image_size(batch)
    # Counted from the middle, the terms are small, and so are their rounding errors.
    to_grid = np.diag([2 / width, 2 / height, 1]) @ _shift(-width / 2, -height / 2)
    rows = ops.tensor(
        to_grid @ matrix @ _shift(size[0] / 2, size[1] / 2), dtype=batch.dtype, device=batch.device
    )
    xs, ys = (ops.arange(each, dtype=batch.dtype, device=batch.device) - (each - 1) / 2 for each in size)
    x, y, depth = xs * rows[:, 0, None, None] + (
        ys[:, None] * rows[:, 1, None, None] + rows[:, 2, None, None]
    )
    return ops.stack([x / depth, y / depth], -1)[None]


def _sampled(batch: Tensor, grid: Tensor, mode: str, fill: Fill) -> Tensor:
    result = grid_sample(batch, grid.expand(len(batch), -1, -1, -1), mode, align_corners=False)
    if fill is None:
        return result
    inside = grid_sample(batch.new_ones(1, 1, *batch.shape[2:]), grid, mode, align_corners=False)
    return result * inside + (1 - inside) * per_channel(fill_values(batch, fill), batch)


def _warped(
    img: Picture,
    matrix: np.ndarray,
    interpolation: Interpolation,
    fill: Fill,
    size: Sequence[int] | None = None,
) -> Picture:
    if not is_tensor(img):
        is_affine = not matrix[2, :2].any()
        kind = Image.Transform.AFFINE if is_affine else Image.Transform.PERSPECTIVE
        numbers = matrix.ravel()[: 6 if is_affine else 8].tolist()
        return img.transform(
            img.size, kind, numbers, pillow_filter(interpolation), fillcolor=pillow_fill(img, fill)
        )
    mode = interpolation_mode(interpolation).value
    if mode not in ("nearest", "bilinear"):
        raise ValueError(f"A tensor is warped with the interpolation NEAREST or BILINEAR, not {mode!r}.")
    shape = size or get_image_size(img)
    return on_float_batch(img, lambda batch: _sampled(batch, _grid(batch, matrix, shape), mode, fill))


def rotate(
    img: Picture,
    angle: float,
    interpolation: Interpolation = InterpolationMode.NEAREST,
    expand: bool = False,
    center: Point | None = None,
    fill: Fill = None,
) -> Picture:
    """Anticlockwise, in degrees, about the middle or a point (x, y). `expand` makes room for the corners."""
    if not is_tensor(img):
        resample = pillow_filter(interpolation)
        return img.rotate(float(angle), resample, expand, center, fillcolor=pillow_fill(img, fill))
    matrix, (width, height) = _about(img, center, _turn(float(angle))), get_image_size(img)
    if not expand:
        return _warped(img, matrix, interpolation, fill)
    corners = (matrix @ [[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]]).round(4)
    size = [math.ceil(each.max()) - math.floor(each.min()) for each in corners[:2]]
    return _warped(
        img, matrix @ _shift((width - size[0]) / 2, (height - size[1]) / 2), interpolation, fill, size
    )


def affine(
    img: Picture,
    angle: float,
    translate: Point,
    scale: float,
    shear: float | Sequence[float],
    interpolation: Interpolation = InterpolationMode.NEAREST,
    fill: Fill = None,
    center: Point | None = None,
) -> Picture:
    """Shear along x and then y, turn clockwise, scale, and move by (x, y) pixels. Angles are in degrees."""
    if scale <= 0:
        raise ValueError(f"scale must be positive, not {scale}.")
    if np.shape(translate) != (2,):
        raise ValueError(f"translate is two numbers of pixels, not {translate!r}.")
    along_x, along_y = np.tan(np.radians(pair("shear", shear) if np.ndim(shear) else (shear, 0)))
    unshear = np.array([[1 + along_x * along_y, along_x, 0], [along_y, 1, 0], [0, 0, 1]])
    undo = unshear @ _turn(-float(angle)) / [[scale], [scale], [1]]
    return _warped(img, _about(img, center, undo) @ _shift(-translate[0], -translate[1]), interpolation, fill)


def perspective(
    img: Picture,
    startpoints: Sequence[Point],
    endpoints: Sequence[Point],
    interpolation: Interpolation = InterpolationMode.BILINEAR,
    fill: Fill = None,
) -> Picture:
    """Move four points (x, y) of the image to four others."""
    starts, ends = np.array(startpoints, float), np.array(endpoints, float)
    if starts.shape != (4, 2) or ends.shape != (4, 2):
        raise ValueError(f"perspective takes four points each time, not {startpoints} and {endpoints}.")
    # Row k of the matrix, times an end, is the start's coordinate k times the last row times that end.
    whole = np.pad(ends, ((0, 0), (0, 1)), constant_values=1)
    equations = np.hstack([np.kron(np.eye(2), whole), -starts.T.reshape(8, 1) * np.tile(ends, (2, 1))])
    numbers = np.linalg.lstsq(equations, starts.T.ravel())[0].round(12).astype(np.float32)
    return _warped(img, np.append(numbers, 1).reshape(3, 3), interpolation, fill)
