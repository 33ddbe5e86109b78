"""Blurring, sharpening and erasing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageEnhance

from gradwell import ops
from gradwell.core.tensor import Tensor
from gradwell.nn.functional import conv2d
from gradwell.vision.transforms.functional.color import blend, factor_of, is_color_tensor
from gradwell.vision.transforms.functional.conversion import pil_to_tensor
from gradwell.vision.transforms.functional.images import (
    Picture,
    Size,
    from_pixels,
    is_tensor,
    on_float_batch,
    pair,
    size_pair,
)
from gradwell.vision.transforms.functional.sizing import pad

__all__ = ["adjust_sharpness", "erase", "gaussian_blur"]

_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]]) / 13  # pillow's filter of that name


def _through_tensor(img: Image.Image, change: Callable[[Tensor], Tensor]) -> Image.Image:
    if img.mode not in ("L", "LA", "RGB", "RGBA", "CMYK", "YCbCr", "HSV", "I", "F"):
        raise ValueError(f"A PIL image in mode {img.mode!r} can't be filtered. Convert it to 'L' or 'RGB'.")
    return from_pixels(change(pil_to_tensor(img)).permute(1, 2, 0).numpy(), img)


def _filtered(batch: Tensor, *filters: np.ndarray) -> Tensor:
    """Each channel by itself, where the filters lie inside it."""
    for each in filters:
        weight = ops.tensor(each, dtype=batch.dtype, device=batch.device).expand(batch.size(1), 1, -1, -1)
        batch = conv2d(batch, weight, groups=batch.size(1))
    return batch


def odd_sizes(kernel_size: Size) -> tuple[int, int]:
    sizes = size_pair("kernel_size", kernel_size)
    if not sizes[0] % 2 or not sizes[1] % 2:
        raise ValueError(f"kernel_size must be odd, not {kernel_size}.")
    return sizes


def _bell(size: int, sigma: float) -> np.ndarray:
    heights = np.exp(-(((np.arange(size) - size // 2) / sigma) ** 2) / 2)
    return heights / heights.sum()


def gaussian_blur(img: Picture, kernel_size: Size, sigma: float | Sequence[float] | None = None) -> Picture:
    """A pair is for x and then y. The default `sigma` grows with the size. Edges are mirrored."""
    sizes = odd_sizes(kernel_size)
    sigmas = [0.15 * each + 0.35 for each in sizes] if sigma is None else pair("sigma", sigma)
    if not min(sigmas) > 0:
        raise ValueError(f"sigma must be positive, not {sigma}.")
    if not is_tensor(img):
        return _through_tensor(img, lambda planes: gaussian_blur(planes, sizes, sigma))
    across, down = map(_bell, sizes, sigmas)
    margins = [each // 2 for each in sizes]
    return on_float_batch(
        img, lambda batch: _filtered(pad(batch, margins, 0, "reflect"), across[None], down[:, None])
    )


def adjust_sharpness(img: Picture, sharpness_factor: float) -> Picture:
    """0 blurs, 1 gives the image, and 2 sharpens. The outermost pixels stay."""
    factor = factor_of("sharpness_factor", sharpness_factor)
    if not is_color_tensor(img):
        return ImageEnhance.Sharpness(img).enhance(factor)
    if min(img.shape[-2:]) < len(_SMOOTH):
        return img
    blurred = img.clone()
    blurred[..., 1:-1, 1:-1] = on_float_batch(img, lambda batch: _filtered(batch, _SMOOTH))
    return blend(img, blurred, factor)


def erase(img: Picture, i: int, j: int, h: int, w: int, v: Tensor | float, inplace: bool = False) -> Picture:
    """Put `v` in the rectangle of `h` rows from `i` and `w` columns from `j`."""
    if not is_tensor(img):
        return _through_tensor(img, lambda planes: erase(planes, i, j, h, w, v))
    result = img if inplace else img.clone()
    result[..., i : i + h, j : j + w] = v
    return result
