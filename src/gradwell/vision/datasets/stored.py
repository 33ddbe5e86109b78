"""A published dataset that is held in memory."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from gradwell.datasets.arrays import Arrays
from gradwell.vision.datasets.vision import Change, Root, VisionDataset


class StoredDataset(VisionDataset):
    """Programs cut and replace `data` and `targets`, so those are all that it reads."""

    data: Any
    targets: Any
    classes: list[str]

    def __init__(
        self,
        root: Root,
        train: bool = True,
        transform: Change = None,
        target_transform: Change = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        if download:
            self.download()
        arrays = self._read("train" if train else "test")
        if arrays is None:
            raise RuntimeError(
                f"Dataset not found: {self._folder} lacks the files of {type(self).__name__}. Put them "
                "there, or give download=True."
            )
        self._keep(arrays)
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}

    @property
    def _folder(self) -> str:
        raise NotImplementedError

    def download(self) -> None:
        """Fetch the files of both splits, unless they are there."""
        raise NotImplementedError

    def _read(self, split: str) -> Arrays | None:
        raise NotImplementedError

    def _keep(self, arrays: Arrays) -> None:
        raise NotImplementedError

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._transformed(Image.fromarray(np.asarray(self.data[index])), self._label(index))

    def _label(self, index: Any) -> Any:
        return self.targets[index]

    def __len__(self) -> int:
        return len(self.data)

    def extra_repr(self) -> str:
        return f"train: {self.train}"
