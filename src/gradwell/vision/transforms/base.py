"""What the transforms share: finding the image in a sample, and showing their settings."""

from __future__ import annotations

import enum
import inspect
from typing import Any

import numpy as np
from PIL import Image

from gradwell.core.tensor import Tensor
from gradwell.core.trees import leaves_of, with_leaves
from gradwell.nn import Module
from gradwell.vision.transforms import draws
from gradwell.vision.transforms.functional.images import Picture


def _rank(leaf: Any) -> int:
    """3 for what looks like an image, 2 for what could be one, and 0 for the rest."""
    if isinstance(leaf, Tensor | np.ndarray):
        return min(leaf.ndim, 3) if leaf.ndim >= 2 else 0
    return 3 if isinstance(leaf, Image.Image) else 0


class Transform(Module):
    """Takes an image, or a sample that has one image among other things, which pass through unchanged."""

    def _change(self, img: Picture) -> Any:
        raise NotImplementedError

    def forward(self, img: Any, *others: Any) -> Any:
        if not others and not isinstance(img, tuple | list | dict):
            return self._change(img)
        sample = (img, *others) if others else img
        leaves = leaves_of(sample)
        ranks = list(map(_rank, leaves))
        if not any(ranks):
            raise TypeError(
                f"{type(self).__name__} found no image in the {type(sample).__name__} that it got."
            )
        if (count := ranks.count(max(ranks))) > 1:
            raise NotImplementedError(
                f"{type(self).__name__} takes one image at a time, and got {count}. Stack them in one "
                "tensor to change them all alike."
            )
        at = ranks.index(max(ranks))
        leaves[at] = self._change(leaves[at])
        return with_leaves(sample, leaves)

    def extra_repr(self) -> str:
        names = inspect.signature(type(self).__init__).parameters
        settings = {name: vars(self)[name] for name in names if name in vars(self)}
        return ", ".join(f"{k}={v.value if isinstance(v, enum.Enum) else v}" for k, v in settings.items())


class Occasional(Transform):
    """Changes an image with the probability `p`."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__()
        self.p = draws.checked_chance(p)

    def _act(self, img: Picture) -> Picture:
        raise NotImplementedError

    def _change(self, img: Picture) -> Picture:
        return self._act(img) if draws.happens(self.p) else img
