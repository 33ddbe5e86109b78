"""In `v2`, a conversion passes over what it isn't for."""

from __future__ import annotations

from PIL import Image

from gradwell.core.dtypes import DType
from gradwell.core.tensor import Tensor
from gradwell.vision.transforms import conversion
from gradwell.vision.transforms.base import Transform
from gradwell.vision.transforms.functional.images import Picture
from gradwell.vision.transforms.v2 import functional as F

__all__ = ["RGB", "Identity", "PILToTensor", "ToDtype", "ToImage", "ToPILImage", "ToPureTensor", "ToTensor"]


class ToImage(Transform):
    """A PIL image or an array (H, W, C), as a plain tensor (C, H, W) with the same values."""

    def _change(self, img: Picture) -> Tensor:
        return F.to_image(img)


class ToDtype(Transform):
    """With `scale`, white stays white: bytes become floats from 0 to 1."""

    def __init__(self, dtype: DType, scale: bool = False) -> None:
        super().__init__()
        if not isinstance(dtype, DType):
            raise NotImplementedError(f"ToDtype: the argument `dtype` must be one dtype, not {dtype!r}.")
        self.dtype, self.scale = dtype, scale

    def _change(self, img: Picture) -> Picture:
        return F.to_dtype(img, self.dtype, self.scale) if isinstance(img, Tensor) else img


class RGB(Transform):
    """Grey in three channels."""

    def _change(self, img: Picture) -> Picture:
        return F.grayscale_to_rgb(img)


class Identity(Transform):
    """Changes nothing."""

    def _change(self, img: Picture) -> Picture:
        return img


ToPureTensor = Identity  # images are plain tensors already


class ToTensor(conversion.ToTensor):
    def _change(self, img: Picture) -> Tensor:
        return img if isinstance(img, Tensor) else super()._change(img)


class PILToTensor(conversion.PILToTensor):
    def _change(self, img: Picture) -> Tensor:
        return img if isinstance(img, Tensor) else super()._change(img)


class ToPILImage(conversion.ToPILImage):
    def _change(self, img: Picture) -> Picture:
        return img if isinstance(img, Image.Image) else super()._change(img)
