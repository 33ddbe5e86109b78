"""Transforms that resize, crop, pad and mirror. A size is a height and a width."""

from __future__ import annotations

from collections.abc import Sequence

from gradwell.vision.transforms import draws
from gradwell.vision.transforms import functional as F
from gradwell.vision.transforms.base import Occasional, Transform
from gradwell.vision.transforms.functional.images import (
    Fill,
    Interpolation,
    InterpolationMode,
    Picture,
    Size,
    interpolation_mode,
    size_pair,
)
from gradwell.vision.transforms.functional.sizing import check_resize, room_to_crop, sides

__all__ = [
    "CenterCrop", "FiveCrop", "Pad", "RandomCrop", "RandomHorizontalFlip", "RandomResizedCrop",
    "RandomVerticalFlip", "Resize", "TenCrop",
]  # fmt: skip

Box = tuple[int, int, int, int]  # top, left, height and width


class Resize(Transform):
    """One number is the shorter side, and then `max_size` limits the longer."""

    def __init__(
        self,
        size: Size | None,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        max_size: int | None = None,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        check_resize(size, max_size)
        self.size, self.interpolation = size, interpolation_mode(interpolation)
        self.max_size, self.antialias = max_size, antialias

    def _change(self, img: Picture) -> Picture:
        return F.resize(img, self.size, self.interpolation, self.max_size, self.antialias)


class _Sized(Transform):
    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size_pair("size", size)


class CenterCrop(_Sized):
    """An image that is too small gets a black border."""

    def _change(self, img: Picture) -> Picture:
        return F.center_crop(img, self.size)


class FiveCrop(_Sized):
    """A tuple of the four corners and the centre."""

    def _change(self, img: Picture) -> tuple[Picture, ...]:
        return F.five_crop(img, self.size)


class TenCrop(_Sized):
    """`FiveCrop` of the image, and of its mirror image."""

    def __init__(self, size: Size, vertical_flip: bool = False) -> None:
        super().__init__(size)
        self.vertical_flip = vertical_flip

    def _change(self, img: Picture) -> tuple[Picture, ...]:
        return F.ten_crop(img, self.size, self.vertical_flip)


class Pad(Transform):
    """`functional.pad` has the meaning of the arguments."""

    def __init__(self, padding: Size, fill: Fill = 0, padding_mode: str = "constant") -> None:
        super().__init__()
        sides(padding, padding_mode)
        self.padding, self.fill, self.padding_mode = padding, fill, padding_mode

    def _change(self, img: Picture) -> Picture:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


class RandomCrop(_Sized):
    """It pads first: by `padding`, and with `pad_if_needed` on both sides by what the image lacks."""

    def __init__(
        self,
        size: Size,
        padding: Size | None = None,
        pad_if_needed: bool = False,
        fill: Fill = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__(size)
        sides(0 if padding is None else padding, padding_mode)
        self.padding, self.pad_if_needed = padding, pad_if_needed
        self.fill, self.padding_mode = fill, padding_mode

    @staticmethod
    def get_params(img: Picture, output_size: tuple[int, int]) -> Box:
        """Arguments for `functional.crop`."""
        rows, columns = room_to_crop(img, output_size)
        top, left = draws.below(rows + 1, columns + 1)
        return top, left, *output_size

    def _change(self, img: Picture) -> Picture:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        lacking = [max(wants - has, 0) for wants, has in zip(self.size[::-1], F.get_image_size(img))]
        if self.pad_if_needed and any(lacking):
            img = F.pad(img, lacking, self.fill, self.padding_mode)
        return F.crop(img, *self.get_params(img, self.size))


class RandomResizedCrop(_Sized):
    """A crop with a share `scale` of the area and a `ratio` of width to height, resized."""

    def __init__(
        self,
        size: Size,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__(size)
        self.scale, self.ratio = draws.checked_range("scale", scale, 0), draws.positive_range("ratio", ratio)
        self.interpolation, self.antialias = interpolation_mode(interpolation), antialias

    @staticmethod
    def get_params(img: Picture, scale: Sequence[float], ratio: Sequence[float]) -> Box:
        """Arguments for `functional.crop`. If no draw fits, it is the largest middle crop that does."""
        width, height = F.get_image_size(img)
        for across, down in draws.rectangles(width * height, scale, ratio):
            if 0 < across <= width and 0 < down <= height:
                return RandomCrop.get_params(img, (down, across))
        across, down = (
            min(width, round(height * max(ratio))) or 1,
            min(height, round(width / min(ratio))) or 1,
        )
        return (height - down) // 2, (width - across) // 2, down, across

    def _change(self, img: Picture) -> Picture:
        box = self.get_params(img, self.scale, self.ratio)
        return F.resized_crop(img, *box, self.size, self.interpolation, self.antialias)


class RandomHorizontalFlip(Occasional):
    """Swaps left and right, with the probability `p`."""

    def _act(self, img: Picture) -> Picture:
        return F.hflip(img)


class RandomVerticalFlip(Occasional):
    """Swaps top and bottom, with the probability `p`."""

    def _act(self, img: Picture) -> Picture:
        return F.vflip(img)
