"""Datasets that are read by index, for a `DataLoader`. Each example is a PIL image and a label."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from gradwell.core.namespaces import attribute_finder as _attribute_finder
from gradwell.vision.datasets.cifar import CIFAR10, CIFAR100
from gradwell.vision.datasets.fakedata import FakeData
from gradwell.vision.datasets.folder import DatasetFolder, ImageFolder
from gradwell.vision.datasets.mnist import MNIST, FashionMNIST
from gradwell.vision.datasets.vision import VisionDataset

__all__ = [
    "CIFAR10", "CIFAR100", "MNIST", "DatasetFolder", "FakeData", "FashionMNIST", "ImageFolder",
    "VisionDataset",
]  # fmt: skip

if not _TYPE_CHECKING:
    __getattr__ = _attribute_finder(__name__)
