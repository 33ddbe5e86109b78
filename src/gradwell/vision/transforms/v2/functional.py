"""The functions, and the names that only `v2` has for them."""

from __future__ import annotations

import numpy as np

from gradwell.core.dtypes import DType, float32
from gradwell.core.tensor import Tensor
from gradwell.vision.transforms import functional as _F
from gradwell.vision.transforms.functional import *
from gradwell.vision.transforms.functional.conversion import channels_first
from gradwell.vision.transforms.functional.images import Picture, is_tensor

horizontal_flip, vertical_flip, get_num_channels = _F.hflip, _F.vflip, _F.get_image_num_channels


def get_size(inpt: Picture) -> list[int]:
    """Height and width."""
    return _F.get_dimensions(inpt)[1:]


def to_image(inpt: Picture | np.ndarray) -> Tensor:
    """A PIL image, an array (H, W, C) or a tensor, as a tensor (..., C, H, W) with the same values."""
    if isinstance(inpt, np.ndarray):
        return channels_first(inpt).contiguous()
    if not is_tensor(inpt):
        return _F.pil_to_tensor(inpt)
    return inpt[None] if inpt.ndim == 2 else inpt


def to_dtype(inpt: Tensor, dtype: DType = float32, scale: bool = False) -> Tensor:
    """With `scale`, white stays white."""
    return _F.convert_image_dtype(inpt, dtype) if scale else inpt.to(dtype)


def grayscale_to_rgb(inpt: Picture) -> Picture:
    if not is_tensor(inpt):
        return inpt.convert("RGB")
    return _F.rgb_to_grayscale(inpt, 3) if get_num_channels(inpt) == 1 else inpt
