"""What `gradwell demo --data` can name: a standard dataset, or a folder of the user's pictures."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import gradwell as gw
from gradwell.data.readers.files import DataFileError
from gradwell.datasets import loading
from gradwell.datasets._digits import Examples, load_digits

SIDE = 32  # pixels, for a folder's pictures
_HELD_OUT = 5  # one picture in this many
_TRAINING_FOLDERS = ("train", "training")
_TEST_FOLDERS = ("test", "testing", "val", "valid", "validation")  # the first that has classes is taken


class Task(NamedTuple):
    """The digits are floats from 0 to 1, and other images are uint8."""

    name: str
    training: Examples
    test: Examples
    classes: list[str]


def _gathered(dataset: gw.data.Dataset) -> Examples:
    return Examples(*map(gw.cat, zip(*dataset.batch(1024))))


def standard(name: str) -> Task:
    if name == "digits":
        return Task(name, *load_digits(), list("0123456789"))
    training, test = loading.load(name, ["train", "test"])
    if not len(training) or not len(test):
        raise DataFileError(f"The files of {name} hold no images.")
    return Task(name, _gathered(training), _gathered(test), training.class_names)


def _subfolders(folder: Path, out: Path) -> list[str]:
    """Without the one that the demo writes into."""
    from gradwell.data.readers.images import visible_entries

    folders = [each for each in visible_entries(os.fspath(folder)) if each.is_dir()]
    return [each.name for each in folders if Path(each).resolve() != out.resolve()]


def _read(folder: Path, classes: Sequence[str]) -> Examples:
    pictures = gw.data.read_image_folder(folder, SIDE, classes=classes)
    if not len(pictures):
        raise DataFileError(f"The subfolders of {folder} have no pictures, such as JPEG or PNG files.")
    return _gathered(pictures)


def _parts(root: Path, out: Path) -> tuple[Path, Path | None]:
    """The folders to train and to test on. With no folder of tests, `train` beside others is a class."""
    present = {name.lower(): root / name for name in _subfolders(root, out)}
    training = [present[name] for name in _TRAINING_FOLDERS if name in present]
    tests = [present[name] for name in _TEST_FOLDERS if name in present]
    if not training or (not tests and len(present) > 1):
        return root, None
    return training[0], next((each for each in tests if _subfolders(each, out)), None)


def _dealt(examples: Examples) -> list[Examples]:
    """Hold out a share of each class, at random and always the same. A class keeps at least one picture."""
    labels, shuffled = examples.labels.numpy(), np.random.RandomState(0).permutation
    is_held = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        own = shuffled(np.flatnonzero(labels == label))
        is_held[own[1::_HELD_OUT]] = True
    return [Examples(*(each[gw.tensor(chosen)] for each in examples)) for chosen in (~is_held, is_held)]


def from_folder(root: Path, out: Path) -> Task:
    training_folder, test_folder = _parts(root, out)
    classes = _subfolders(training_folder, out)
    if len(classes) < 2:
        raise DataFileError(
            f"{training_folder} needs a subfolder of pictures for each class, like cats/ and dogs/, and it "
            f"has {f'only {classes[0]}/' if classes else 'none'}."
        )
    if test_folder and (unknown := sorted({*_subfolders(test_folder, out)} - {*classes})):
        raise DataFileError(f"{test_folder} has the class {unknown[0]!r}, and {training_folder} doesn't.")
    training = _read(training_folder, classes)
    if empty := sorted({*range(len(classes))} - {*training.labels.tolist()}):
        raise DataFileError(
            f"{training_folder / classes[empty[0]]} has no pictures. Add some, or move it away."
        )
    training, test = (training, _read(test_folder, classes)) if test_folder else _dealt(training)
    if not len(test.labels):
        raise DataFileError(f"{training_folder} has one picture of each class, which leaves none to test on.")
    return Task("pictures", training, test, classes)
