"""MNIST and Fashion-MNIST."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from gradwell.datasets import catalog, mnist
from gradwell.datasets.arrays import Arrays
from gradwell.ops.interchange import from_numpy
from gradwell.vision.datasets.stored import StoredDataset

_NUMBERS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


class MNIST(StoredDataset):
    """Handwritten digits, from the IDX files in `root/MNIST/raw`, gzipped or not.

    `data` is a uint8 tensor of shape (N, 28, 28), and `targets` one of int64.
    """

    _source = catalog.MNIST
    classes = [f"{digit} - {word}" for digit, word in enumerate(_NUMBERS)]  # noqa: RUF012

    # Their older names
    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    @property
    def _folder(self) -> str:
        return self.raw_folder

    def download(self) -> None:
        mnist.fetch(self._source, Path(self.raw_folder))

    def _read(self, split: str) -> Arrays | None:
        return mnist.read(self._source, Path(self.raw_folder), split)

    def _keep(self, arrays: Arrays) -> None:
        self.data, self.targets = from_numpy(arrays.images[:, 0]), from_numpy(arrays.labels)

    def _label(self, index: Any) -> int:
        return int(self.targets[index])


class FashionMNIST(MNIST):
    """Clothes, in MNIST's format. `download` copies Debian's `dataset-fashion-mnist` if it is installed."""

    _source = catalog.FASHION_MNIST
    classes = list(_source.classes)  # noqa: RUF012
