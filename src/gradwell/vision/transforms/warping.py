"""Transforms that turn, shear and tilt. Angles are in degrees, and one number d means from -d to d."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradwell.vision.transforms import draws
from gradwell.vision.transforms import functional as F
from gradwell.vision.transforms.base import Occasional, Transform
from gradwell.vision.transforms.functional.images import (
    Fill,
    Interpolation,
    InterpolationMode,
    Picture,
    interpolation_mode,
)

__all__ = ["RandomAffine", "RandomPerspective", "RandomRotation"]

Numbers = Sequence[float]


class RandomRotation(Transform):
    """About the middle, or the point `center`. `expand` makes room for the corners."""

    def __init__(
        self,
        degrees: float | Numbers,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        expand: bool = False,
        center: Numbers | None = None,
        fill: Fill = 0,
    ) -> None:
        super().__init__()
        self.degrees, self.interpolation = (
            draws.range_around("degrees", degrees),
            interpolation_mode(interpolation),
        )
        self.expand, self.center, self.fill = expand, center, fill

    @staticmethod
    def get_params(degrees: Numbers) -> float:
        return draws.between(degrees)[0]

    def _change(self, img: Picture) -> Picture:
        angle = self.get_params(self.degrees)
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)


class RandomAffine(Transform):
    """`translate` has the most to move, as shares of the width and the height. `scale` is a range.

    `shear` is a range along x, and with four numbers one along y too.
    """

    def __init__(
        self,
        degrees: float | Numbers,
        translate: Numbers | None = None,
        scale: Numbers | None = None,
        shear: Any = None,
        interpolation: Interpolation = InterpolationMode.NEAREST,
        fill: Fill = 0,
        center: Numbers | None = None,
    ) -> None:
        super().__init__()
        self.degrees, self.interpolation = (
            draws.range_around("degrees", degrees),
            interpolation_mode(interpolation),
        )
        self.translate = None if translate is None else draws.checked_range("translate", translate, 0, 1)
        self.scale = None if scale is None else draws.positive_range("scale", scale)
        self.shear = shear if shear is None or np.shape(shear) == (4,) else draws.range_around("shear", shear)
        self.fill, self.center = fill, center

    @staticmethod
    def get_params(
        degrees: Numbers,
        translate: Numbers | None,
        scale_ranges: Numbers | None,
        shears: Numbers | None,
        img_size: Sequence[int],
    ) -> tuple[float, tuple[int, int], float, tuple[float, float]]:
        """Arguments for `functional.affine`. `img_size` is a width and a height."""
        moves = [(-share * size, share * size) for share, size in zip(translate or (0, 0), img_size)]
        slants = [*(shears or (0, 0)), 0, 0]
        angle, x, y, scale, *shear = draws.between(
            degrees, *moves, scale_ranges or (1, 1), slants[:2], slants[2:4]
        )
        return angle, (round(x), round(y)), scale, (shear[0], shear[1])

    def _change(self, img: Picture) -> Picture:
        drawn = self.get_params(self.degrees, self.translate, self.scale, self.shear, F.get_image_size(img))
        return F.affine(img, *drawn, self.interpolation, self.fill, self.center)


class RandomPerspective(Occasional):
    """With the probability `p`, moves each corner up to `distortion_scale` of the way to the middle."""

    def __init__(
        self,
        distortion_scale: float = 0.5,
        p: float = 0.5,
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        fill: Fill = 0,
    ) -> None:
        super().__init__(p)
        if not 0 <= distortion_scale <= 1:
            raise ValueError(f"distortion_scale lies between 0 and 1, and not at {distortion_scale}.")
        self.distortion_scale, self.fill = distortion_scale, fill
        self.interpolation = interpolation_mode(interpolation)

    @staticmethod
    def get_params(width: int, height: int, distortion_scale: float) -> tuple[Any, Any]:
        """The corners, clockwise from the top left, and where they go."""
        ends = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        corners = ends * [width - 1, height - 1]
        choices = [int(distortion_scale * (size // 2)) + 1 for size in (width, height)]
        inward = np.reshape(draws.below(*choices * 4), (4, 2)) * (1 - 2 * ends)
        return corners.tolist(), (corners + inward).tolist()

    def _act(self, img: Picture) -> Picture:
        width, height = F.get_image_size(img)
        return F.perspective(
            img, *self.get_params(width, height, self.distortion_scale), self.interpolation, self.fill
        )
