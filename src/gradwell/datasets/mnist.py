"""MNIST and Fashion-MNIST: an IDX file of images and one of labels for each split."""

from __future__ import annotations

import shutil
from pathlib import Path

import numpy as np

from gradwell.data.readers.files import DataFileError
from gradwell.data.readers.idx import load_idx
from gradwell.datasets.arrays import Arrays, labelled
from gradwell.datasets.catalog import SOURCES, IdxSource
from gradwell.datasets.downloads import download
from gradwell.runtime.files import replacing

_PREFIXES = {"train": "train", "test": "t10k"}


def _file(folder: Path, name: str) -> Path | None:
    """Gzipped or not. Some unpackers put a dot in the name."""
    plain = name.removesuffix(".gz")
    paths = [folder / each for each in (plain, plain.replace("-idx", ".idx"), f"{plain}.gz")]
    return next(filter(Path.is_file, paths), None)


def read(source: IdxSource, folder: Path, split: str) -> Arrays | None:
    """None if a file is missing."""
    image_file = _file(folder, f"{_PREFIXES[split]}-images-idx3-ubyte")
    label_file = _file(folder, f"{_PREFIXES[split]}-labels-idx1-ubyte")
    if image_file is None or label_file is None:
        return None
    images, labels = load_idx(image_file), load_idx(label_file)
    if images.ndim != 3 or images.dtype != np.uint8:
        raise DataFileError(f"{image_file} holds {images.dtype} of shape {images.shape}, not grey images.")
    return labelled(images[:, None], labels, source.classes, label_file)


def is_another_set(source: IdxSource, arrays: Arrays, split: str) -> bool:
    others = [each for each in SOURCES.values() if isinstance(each, IdxSource) and each is not source]
    starts = [each.first_labels[split] for each in others]
    return any(tuple(arrays.labels[: len(start)]) == start for start in starts)


def fetch(source: IdxSource, folder: Path) -> None:
    """Complete a folder with both splits' files."""
    for name, checksum in source.checksums.items():
        if _file(folder, name):
            continue
        if packaged := source.packaged and _file(source.packaged, name):
            folder.mkdir(parents=True, exist_ok=True)
            with replacing(folder / packaged.name) as partial:
                shutil.copyfile(packaged, partial)
        else:
            download([mirror + name for mirror in source.mirrors], folder / name, checksum)
