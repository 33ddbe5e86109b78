"""`load`: finds a dataset's files, or downloads them, and cuts out a split."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import overload

import numpy as np

from gradwell.data.pipeline.dataset import Dataset
from gradwell.data.pipeline.sources import Arrays as Table
from gradwell.data.pipeline.sources import Range, Rows
from gradwell.datasets import cifar, mnist
from gradwell.datasets._digits import load_digits
from gradwell.datasets.arrays import Arrays
from gradwell.datasets.catalog import DIGITS_CITATION, SOURCES, CifarSource, IdxSource
from gradwell.datasets.downloads import data_folder
from gradwell.datasets.splits import Part, parse

NAMES = ("digits", *SOURCES)

Folder = str | os.PathLike[str] | None


class StandardDataset(Dataset):
    """What `load` gives. A label is an index in `class_names`, and `citation` is a BibTeX entry."""

    def __init__(self, name: str, arrays: Arrays) -> None:
        super().__init__(Rows(Range(len(arrays.labels)), Table((arrays.images, arrays.labels))))
        self.name, self.class_names = name, list(arrays.classes)
        self.citation = SOURCES[name].citation if name in SOURCES else DIGITS_CITATION


def _letters(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()


def known_name(name: str) -> str | None:
    """The entry of `NAMES` that a spelling such as "Fashion-MNIST" means."""
    return next((each for each in NAMES if _letters(each) == _letters(name)), None)


def _digits(split: str) -> Arrays:
    images, labels = load_digits()[split == "test"]
    return Arrays((images.numpy() * 255).round().astype(np.uint8), labels.numpy(), list("0123456789"))


def _folders_named(name: str, root: Path) -> list[Path]:
    return [each for each in sorted(root.glob("*/")) if known_name(each.name) == name]


def _find_idx(source: IdxSource, name: str, root: Path, split: str) -> Arrays | None:
    for folder in _folders_named(name, root):
        if found := mnist.read(source, folder / "raw", split) or mnist.read(source, folder, split):
            return found
    if (loose := mnist.read(source, root, split)) and not mnist.is_another_set(source, loose, split):
        return loose
    return mnist.read(source, source.packaged, split) if source.packaged else None


def _find_cifar(source: CifarSource, name: str, root: Path, split: str) -> Arrays | None:
    places = [root, *_folders_named(name, root)]
    return next(filter(None, (cifar.read(source, each, split) for each in places)), None)


def _read(name: str, root: Path, download: bool, split: str) -> Arrays:
    if name == "digits":
        return _digits(split)
    source = SOURCES[name]
    if isinstance(source, IdxSource):
        folder = root / source.folder / "raw"
        find, fetch = partial(_find_idx, source), partial(mnist.fetch, source, folder)
    else:
        folder = root / source.folder
        find, fetch = partial(_find_cifar, source), partial(cifar.fetch, source, root)
    if not (found := find(name, root, split)) and download:
        fetch()
        found = find(name, root, split)
    if not found:
        raise FileNotFoundError(
            f"The files of {name} aren't in {folder}. Put them there, or give download=True."
        )
    return found


def _joined(parts: list[Part], read: Callable[[str], Arrays]) -> Arrays:
    pieces = []
    for part in parts:
        images, labels, classes = read(part.split)
        rows = part.rows(len(labels))
        pieces.append((images[rows], labels[rows]))
    images, labels = map(np.concatenate, zip(*pieces))
    return Arrays(images, labels, classes)


@overload
def load(
    name: str, split: str = "train", *, data_dir: Folder = None, download: bool = True
) -> StandardDataset: ...
@overload
def load(
    name: str, split: list[str] | tuple[str, ...], *, data_dir: Folder = None, download: bool = True
) -> list[StandardDataset]: ...
def load(
    name: str, split: str | Sequence[str] = "train", *, data_dir: Folder = None, download: bool = True
) -> StandardDataset | list[StandardDataset]:
    """Pairs of a uint8 image, as channels, height and width, and an int64 label. `name` is one of `NAMES`.

    `split` is "train", "test", "all", a slice such as "train[:10%]" or "test[100:200]", or several joined by
    "+". A list of splits gives a list of datasets. Files that are in `data_dir` are used without the network,
    and others are downloaded into it. By default it is GRADWELL_DATA_DIR, or else in the user's cache folder.

    >>> digits = gw.datasets.load("digits", split="train[:10%]")
    >>> images, labels = next(iter(digits.batch(32)))
    >>> len(digits), images.shape, digits.class_names[:3]
    (144, gradwell.Size([32, 1, 8, 8]), ['0', '1', '2'])
    """
    if (known := known_name(name)) is None:
        raise ValueError(f"{name!r} isn't a dataset that Gradwell knows. These are: {', '.join(NAMES)}.")
    is_list = isinstance(split, list | tuple)
    wanted = [parse(each) for each in (split if is_list else [split])]  # type: ignore[arg-type]
    read = cache(partial(_read, known, data_folder(data_dir), download))
    datasets = [StandardDataset(known, _joined(parts, read)) for parts in wanted]
    return datasets if is_list else datasets[0]
