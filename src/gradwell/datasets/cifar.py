"""CIFAR-10 and CIFAR-100 in their Python version: pickled batches, in an archive or unpacked from it."""

from __future__ import annotations

import tarfile
from collections.abc import Collection
from pathlib import Path, PurePosixPath

import numpy as np

from gradwell.data.readers.files import GZIP_ERRORS, DataFileError, open_binary
from gradwell.datasets.arrays import Arrays, labelled
from gradwell.datasets.catalog import CifarSource
from gradwell.datasets.downloads import download
from gradwell.datasets.pickles import load_dict
from gradwell.runtime.files import replacing

_SHAPE = (3, 32, 32)


def _archive(source: CifarSource, root: Path) -> Path:
    """Some browsers take off the gzip."""
    gzipped = root / PurePosixPath(source.url).name
    return gzipped.with_suffix("") if gzipped.with_suffix("").is_file() else gzipped


def _members(archive: Path, names: Collection[str]) -> dict[str, bytes]:
    found = {}
    try:
        with open_binary(archive) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            for member in tar:
                name = PurePosixPath(member.name).name
                if name in names and member.isfile() and (file := tar.extractfile(member)):
                    found[name] = file.read()
            stream.read()  # gzip's checksum is at the end
    except (*GZIP_ERRORS, tarfile.TarError) as error:
        raise DataFileError(
            f"{archive} is damaged or cut short ({error}). Delete it, and download it again."
        ) from None
    if missing := [name for name in names if name not in found]:
        raise DataFileError(f"{archive} lacks {missing[0]}. It must be the dataset's Python version.")
    return found


def _has_all(folder: Path, names: Collection[str]) -> bool:
    return all((folder / name).is_file() for name in names)


def _batch(source: CifarSource, contents: bytes, place: Path, classes: list[str]) -> Arrays:
    rows, labels = load_dict(contents, place, "data", source.label_key)
    if not isinstance(rows, np.ndarray) or rows.dtype != np.uint8 or rows.shape[1:] != (np.prod(_SHAPE),):
        raise DataFileError(f"{place}: its data isn't an array with 3,072 bytes for each image.")
    return labelled(rows.reshape(-1, *_SHAPE), np.asarray(labels), classes, place)


def read(source: CifarSource, root: Path, split: str) -> Arrays | None:
    """From the batches' folder in `root`, from `root` itself, or from the archive. None if it has none."""
    names = (source.meta, *source.batches[split])
    if place := next((each for each in (root / source.folder, root) if _has_all(each, names)), None):
        files = {name: (place / name).read_bytes() for name in names}
    elif (place := _archive(source, root)).is_file():
        files = _members(place, names)
    else:
        return None
    (classes,) = load_dict(files.pop(source.meta), place / source.meta, source.names_key)
    images, labels, _ = zip(*(_batch(source, files.pop(name), place / name, classes) for name in names[1:]))
    return Arrays(np.concatenate(images), np.concatenate(labels), classes)


def fetch(source: CifarSource, root: Path) -> None:
    """Complete the batches' folder in `root`. Only the files that are expected leave the archive."""
    names, folder = (source.meta, *source.batches["train"], *source.batches["test"]), root / source.folder
    if _has_all(folder, names):
        return
    if not (archive := _archive(source, root)).is_file():
        download([source.url], archive, source.checksum)
    files = _members(archive, names)
    folder.mkdir(exist_ok=True)
    for name, contents in files.items():
        with replacing(folder / name) as partial:
            partial.write_bytes(contents)
