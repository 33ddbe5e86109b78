"""Augmentation by operations that are drawn from a fixed list, for PIL images and tensors of uint8."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from gradwell.vision.transforms import draws
from gradwell.vision.transforms import functional as F
from gradwell.vision.transforms.base import Transform
from gradwell.vision.transforms.functional.images import (
    Fill,
    Interpolation,
    InterpolationMode,
    Picture,
    interpolation_mode,
)

__all__ = ["RandAugment", "TrivialAugmentWide"]


class _Limits(NamedTuple):
    """What the greatest magnitude does."""

    slope: float  # of a shear
    x: float  # pixels
    y: float
    degrees: float
    factor: float  # added to 1
    bits: int  # taken away


class _Augment(Transform):
    def __init__(self, num_magnitude_bins: int, interpolation: Interpolation, fill: Fill) -> None:
        super().__init__()
        if num_magnitude_bins < 2:
            raise ValueError(f"num_magnitude_bins must be at least 2, not {num_magnitude_bins}.")
        self.num_magnitude_bins, self.fill = num_magnitude_bins, fill
        self.interpolation = interpolation_mode(interpolation)

    def _one_operation(self, img: Picture, magnitude: int, most: _Limits) -> Picture:
        strength = magnitude / (self.num_magnitude_bins - 1)
        signed = strength if draws.happens(0.5) else -strength
        slant, factor = math.degrees(math.atan(signed * most.slope)), 1 + signed * most.factor
        look: Any = {"interpolation": self.interpolation, "fill": self.fill}
        operations: list[Callable[[], Picture]] = [
            lambda: img,
            lambda: F.affine(img, 0, (0, 0), 1, (slant, 0), center=(0, 0), **look),
            lambda: F.affine(img, 0, (0, 0), 1, (0, slant), center=(0, 0), **look),
            lambda: F.affine(img, 0, (int(signed * most.x), 0), 1, 0, **look),
            lambda: F.affine(img, 0, (0, int(signed * most.y)), 1, 0, **look),
            lambda: F.rotate(img, signed * most.degrees, **look),
            lambda: F.adjust_brightness(img, factor),
            lambda: F.adjust_saturation(img, factor),
            lambda: F.adjust_contrast(img, factor),
            lambda: F.adjust_sharpness(img, factor),
            lambda: F.posterize(img, 8 - round(strength * most.bits)),
            lambda: F.solarize(img, 255 * (1 - strength)),
            lambda: F.autocontrast(img),
            lambda: F.equalize(img),
        ]
        return operations[draws.below(len(operations))[0]]()


class RandAugment(_Augment):
    """`num_ops` operations in turn, all at one `magnitude`, which is below `num_magnitude_bins`."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)
        if not 0 <= magnitude < num_magnitude_bins:
            raise ValueError(
                f"magnitude lies between 0 and {num_magnitude_bins - 1}, and not at {magnitude}."
            )
        self.num_ops, self.magnitude = num_ops, magnitude

    def _change(self, img: Picture) -> Picture:
        x, y = (size * 150 / 331 for size in F.get_image_size(img))
        for _ in range(self.num_ops):
            img = self._one_operation(img, self.magnitude, _Limits(0.3, x, y, 30, 0.9, 4))
        return img


class TrivialAugmentWide(_Augment):
    """One operation, at a random magnitude."""

    def __init__(
        self,
        num_magnitude_bins: int = 31,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = None,
    ) -> None:
        super().__init__(num_magnitude_bins, interpolation, fill)

    def _change(self, img: Picture) -> Picture:
        (magnitude,) = draws.below(self.num_magnitude_bins)
        return self._one_operation(img, magnitude, _Limits(0.99, 32, 32, 135, 0.99, 6))
