"""CIFAR-10 and CIFAR-100."""

from __future__ import annotations

import os
from pathlib import Path

from gradwell.datasets import catalog, cifar
from gradwell.datasets.arrays import Arrays
from gradwell.vision.datasets.stored import StoredDataset


class CIFAR10(StoredDataset):
    """Small photographs, from `root/cifar-10-batches-py` or its archive. No code in those pickles is run.

    `data` is a uint8 array of shape (N, 32, 32, 3), and `targets` a list.
    """

    _source = catalog.CIFAR10
    base_folder = _source.folder

    @property
    def _folder(self) -> str:
        return os.path.join(self.root, self._source.folder)

    def download(self) -> None:
        cifar.fetch(self._source, Path(self.root))

    def _read(self, split: str) -> Arrays | None:
        return cifar.read(self._source, Path(self.root), split)

    def _keep(self, arrays: Arrays) -> None:
        self.data, self.targets = arrays.images.transpose(0, 2, 3, 1), arrays.labels.tolist()
        self.classes = arrays.classes


class CIFAR100(CIFAR10):
    """The same with a hundred classes, from `root/cifar-100-python`."""

    _source = catalog.CIFAR100
    base_folder = _source.folder
