"""Between PIL images, arrays and tensors, and between ranges of values."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from gradwell.core.devices import Device
from gradwell.core.dtypes import DType, finfo, float32, get_default_dtype, uint8
from gradwell.core.modes import modes
from gradwell.core.shapes import contiguous_format
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import as_tensor
from gradwell.ops.interchange import can_share, from_numpy
from gradwell.vision.transforms.functional.images import white

__all__ = ["convert_image_dtype", "normalize", "pil_to_tensor", "to_pil_image", "to_tensor"]

# By the number of channels and the dtype. The first is the default.
_MODES = {
    (1, "uint8"): ["L"],
    (1, "int16"): ["I;16"],
    (1, "int32"): ["I"],
    (1, "float32"): ["F"],
    (2, "uint8"): ["LA"],
    (3, "uint8"): ["RGB", "YCbCr", "HSV"],
    (4, "uint8"): ["RGBA", "CMYK", "RGBX"],
}
_BELOW_NEXT = 1e-3  # keeps 1.0 inside the last of the equal bins that integers stand for


def channels_first(pixels: np.ndarray) -> Tensor:
    if pixels.ndim not in (2, 3):
        raise ValueError(f"An image's array is (H, W) or (H, W, C), not {pixels.shape}.")
    pixels = pixels.astype(np.int32) if pixels.dtype.name == "uint16" else pixels
    planes = np.atleast_3d(pixels).transpose(2, 0, 1)
    return from_numpy(planes if can_share(planes) else planes.copy())


def pil_to_tensor(pic: Image.Image) -> Tensor:
    """A copy as (C, H, W), with its values as they are. 16-bit grey becomes int32."""
    if not isinstance(pic, Image.Image):
        raise TypeError(f"pil_to_tensor takes a PIL image, not a {type(pic).__name__}.")
    return channels_first(np.array(pic.convert("L")) > 0 if pic.mode == "1" else np.array(pic))


def to_tensor(pic: Image.Image | np.ndarray) -> Tensor:
    """A PIL image or an array (H, W, C), as (C, H, W). Bytes become floats from 0 to 1."""
    if isinstance(pic, Image.Image):
        planes = pil_to_tensor(pic.convert("L") if pic.mode == "1" else pic)
    elif isinstance(pic, np.ndarray):
        planes = channels_first(pic)
    else:
        advice = " For a tensor of bytes, use ConvertImageDtype(gw.float32)." * isinstance(pic, Tensor)
        raise TypeError(f"ToTensor takes a PIL image or an array, not a {type(pic).__name__}.{advice}")
    if planes.dtype is not uint8:
        return planes.contiguous()
    return planes.to(get_default_dtype(), memory_format=contiguous_format).div_(255)


def to_pil_image(pic: Tensor | np.ndarray, mode: str | None = None) -> Image.Image:
    """From a tensor (C, H, W) or an array (H, W, C). Floats run from 0 to 1, unless `mode` is "F"."""
    if not isinstance(pic, Tensor | np.ndarray):
        raise TypeError(f"ToPILImage takes a tensor or an array, not a {type(pic).__name__}.")
    if pic.ndim not in (2, 3):
        raise ValueError(f"ToPILImage takes one image, of 2 or 3 dimensions, not {tuple(pic.shape)}.")
    if isinstance(pic, Tensor):
        pic = pic.float() if pic.is_floating_point() and pic.element_size() < 4 else pic
        pic = (pic.permute(1, 2, 0) if pic.ndim == 3 else pic).numpy(force=True)
    pixels = np.atleast_3d(pic)
    if pixels.dtype.kind == "f" and mode != "F":
        pixels = (np.nan_to_num(pixels).clip(0, 1) * 255).astype(np.uint8)
    height, width, channels = pixels.shape
    if not 1 <= channels <= 4:
        raise ValueError(
            f"An image has 1 to 4 channels, and this has {channels}. They come first in a tensor, and last "
            "in an array."
        )
    suitable = _MODES.get((channels, pixels.dtype.name), [])
    if mode not in (*suitable, None) or not suitable:
        raise (ValueError if mode else TypeError)(
            f"{channels} channels of {pixels.dtype} can't be a PIL image"
            + (f" in mode {mode!r}." if mode else ".")
        )
    return Image.frombytes(mode or suitable[0], (width, height), pixels.tobytes())


def convert_image_dtype(image: Tensor, dtype: DType = float32) -> Tensor:
    """White stays white: it is 1 in floats, and an integer dtype's largest value."""
    if not isinstance(image, Tensor):
        raise TypeError(f"Only a tensor has a dtype to convert, and this is a {type(image).__name__}.")
    before, after = white(image.dtype), white(dtype)
    if dtype.is_floating_point or dtype is image.dtype:
        return image.to(dtype) if before in (1, after) else image.to(dtype) / before
    if not image.is_floating_point():
        shrinks, factor = before > after, (max(before, after) + 1) // (min(before, after) + 1)
        return (image // factor).to(dtype) if shrinks else image.to(dtype) * factor
    wide = image if image.element_size() >= 4 else image.float()
    if after * finfo(wide.dtype).eps > 1:
        raise RuntimeError(f"{image.dtype} is too coarse to be scaled to {dtype}.")
    return (wide * (after + 1 - _BELOW_NEXT)).clamp(max=after).to(dtype)


def _column(values: Any, dtype: DType, device: Device) -> Tensor:
    numbers = as_tensor(values, dtype=dtype, device=device)
    return numbers.view(-1, 1, 1) if numbers.ndim == 1 else numbers


_kept_column = lru_cache(64)(_column)  # making one takes longer than normalising a small image


def _statistic(name: str, values: Any, image: Tensor) -> Tensor:
    is_plain = isinstance(values, list | tuple) and all(isinstance(each, float) for each in values)
    if is_plain and not (modes.capture or modes.interceptors):
        numbers = _kept_column(tuple(values), image.dtype, image.device)
    else:
        numbers = _column(values, image.dtype, image.device)
    if numbers.ndim == 3 and len(numbers) not in (1, image.size(-3)):
        raise RuntimeError(
            f"Normalize: {name} has {len(numbers)} values, and the image {tuple(image.shape)} has "
            f"{image.size(-3)} channels."
        )
    return numbers


def normalize(
    tensor: Tensor, mean: Sequence[float] | Tensor, std: Sequence[float] | Tensor, inplace: bool = False
) -> Tensor:
    """`(tensor - mean) / std`, with one value of each for all channels or one for each."""
    if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
        found = getattr(tensor, "dtype", type(tensor).__name__)
        step = "ConvertImageDtype(gw.float32)" if isinstance(tensor, Tensor) else "ToTensor()"
        raise TypeError(f"Normalize takes a tensor of floats, not {found}. Put {step} before it.")
    if tensor.ndim < 3:
        raise ValueError(f"Normalize takes (..., C, H, W), not {tuple(tensor.shape)}.")
    is_known = not (modes.capture and isinstance(std, Tensor))
    if is_known and not np.asarray(std.tolist() if isinstance(std, Tensor) else std).all():
        raise ValueError(f"Normalize can't divide by a std of zero, as in {std}.")
    middle, spread = _statistic("mean", mean, tensor), _statistic("std", std, tensor)
    return tensor.sub_(middle).div_(spread) if inplace else (tensor - middle) / spread
