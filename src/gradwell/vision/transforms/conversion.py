"""Transforms that change an image's type or its range of values."""

from __future__ import annotations

from collections.abc import Sequence

from gradwell.core.dtypes import DType, float32
from gradwell.core.tensor import Tensor
from gradwell.vision.transforms import functional as F
from gradwell.vision.transforms.base import Transform
from gradwell.vision.transforms.functional.images import Picture

__all__ = ["ConvertImageDtype", "Normalize", "PILToTensor", "ToPILImage", "ToTensor"]


class ToTensor(Transform):
    """A PIL image or an array (H, W, C), as a tensor (C, H, W). Bytes become floats from 0 to 1."""

    def _change(self, img: Picture) -> Tensor:
        return F.to_tensor(img)


class PILToTensor(Transform):
    """A PIL image as a tensor (C, H, W), with its values as they are."""

    def _change(self, img: Picture) -> Tensor:
        return F.pil_to_tensor(img)


class ToPILImage(Transform):
    """From a tensor (C, H, W) or an array (H, W, C). Floats run from 0 to 1."""

    def __init__(self, mode: str | None = None) -> None:
        super().__init__()
        self.mode = mode

    def _change(self, img: Picture) -> Picture:
        return F.to_pil_image(img, self.mode)


class ConvertImageDtype(Transform):
    """Scales the values too, so that white stays white."""

    def __init__(self, dtype: DType = float32) -> None:
        super().__init__()
        self.dtype = dtype

    def _change(self, img: Picture) -> Tensor:
        return F.convert_image_dtype(img, self.dtype)


class Normalize(Transform):
    """`(image - mean) / std`, channel by channel."""

    def __init__(self, mean: Sequence[float], std: Sequence[float], inplace: bool = False) -> None:
        super().__init__()
        self.mean, self.std, self.inplace = mean, std, inplace

    def _change(self, img: Picture) -> Tensor:
        return F.normalize(img, self.mean, self.std, self.inplace)
