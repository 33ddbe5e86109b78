"""Noise, for trying a program without data."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from gradwell.vision.datasets.vision import Change, VisionDataset
from gradwell.vision.transforms.functional import to_pil_image


class FakeData(VisionDataset):
    """Each image and its label depend on `index + random_offset` alone. No global generator is drawn from."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Change = None,
        target_transform: Change = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size = size, image_size
        self.num_classes, self.random_offset = num_classes, random_offset

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        if not -self.size <= (index := operator.index(index)) < self.size:
            raise IndexError(f"The index {index} is out of range for {self.size} examples.")
        noise = np.random.default_rng((index % self.size + self.random_offset) % 2**64)
        *channels, height, width = self.image_size
        pixels = noise.integers(256, size=(height, width, *channels), dtype=np.uint8)
        return self._transformed(to_pil_image(pixels), int(noise.integers(self.num_classes)))

    def __len__(self) -> int:
        return self.size
