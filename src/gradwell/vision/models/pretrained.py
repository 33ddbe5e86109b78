"""Published weights: where they are, and how to prepare a picture for them."""

from __future__ import annotations

import enum
import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from gradwell import serialization
from gradwell.core.tensor import Tensor
from gradwell.datasets.downloads import data_folder, download, has_checksum
from gradwell.vision.transforms import functional as F
from gradwell.vision.transforms.base import Transform
from gradwell.vision.transforms.functional.images import Interpolation, InterpolationMode, Picture

HOST = "https://download.pytorch.org/models/"


class ImageClassification(Transform):
    """Resizes, crops the middle and normalises, as ImageNet's pictures were for the weights."""

    def __init__(
        self,
        *,
        crop_size: int = 224,
        resize_size: int = 256,
        mean: tuple[float, ...] = (0.485, 0.456, 0.406),
        std: tuple[float, ...] = (0.229, 0.224, 0.225),
        interpolation: Interpolation = InterpolationMode.BILINEAR,
        antialias: bool | None = True,
    ) -> None:
        super().__init__()
        self.crop_size, self.resize_size, self.mean, self.std = [crop_size], [resize_size], [*mean], [*std]
        self.interpolation, self.antialias = interpolation, antialias

    def _change(self, img: Picture) -> Tensor:
        square = F.center_crop(
            F.resize(img, self.resize_size, self.interpolation, None, self.antialias), self.crop_size
        )
        planes = square if isinstance(square, Tensor) else F.pil_to_tensor(square)
        return F.normalize(F.convert_image_dtype(planes), self.mean, self.std)


@dataclass(frozen=True)
class Weights:
    """The file's name ends in the first digits of its SHA-256."""

    file: str
    resize_size: int = 256


class WeightsEnum(enum.Enum):
    """A model's published weights. `DEFAULT` is the best of them."""

    @classmethod
    def verify(cls, obj: Any) -> Any:
        """A member, from itself or its name. None stays None."""
        name = obj.removeprefix(f"{cls.__name__}.") if isinstance(obj, str) else None
        if obj is None or isinstance(obj, cls) or name in cls.__members__:
            return cls[name] if name else obj
        error = TypeError if name is None else KeyError
        raise error(
            f"weights is None, or one of {', '.join(cls.__members__)} of {cls.__name__}, not {obj!r}."
        )

    @property
    def url(self) -> str:
        return HOST + self.value.file

    @property
    def transforms(self) -> partial[ImageClassification]:
        return partial(ImageClassification, resize_size=self.value.resize_size)

    @property
    def meta(self) -> Any:
        raise NotImplementedError("`meta` isn't supported: Gradwell has no list of ImageNet's categories.")

    def get_state_dict(self, progress: bool = True, check_hash: bool = True) -> Any:
        """From Gradwell's data folder or PyTorch's, or else downloaded. The hash is always checked."""
        name = self.value.file
        checksum = "sha256:" + Path(name).stem.rpartition("-")[2]
        own, cache = data_folder() / "checkpoints" / name, os.environ.get("XDG_CACHE_HOME") or "~/.cache"
        torch_home = Path(os.environ.get("TORCH_HOME") or Path(cache, "torch")).expanduser()
        for path in own, torch_home / "hub" / "checkpoints" / name:
            if path.is_file() and has_checksum(path, checksum):
                return serialization.load(path)
        download([self.url], own, checksum, progress)
        return serialization.load(own)
