"""One split of a dataset, in memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradwell.data.readers.files import DataFileError


class Arrays(NamedTuple):
    images: np.ndarray  # uint8, (N, channels, height, width)
    labels: np.ndarray  # int64, (N,)
    classes: list[str]


def labelled(images: np.ndarray, labels: np.ndarray, classes: Sequence[str], place: object) -> Arrays:
    """`place` is the file that the labels are from."""
    if labels.shape != images.shape[:1] or labels.dtype.kind not in "iu":
        raise DataFileError(
            f"{place}: expected a whole number for each of {len(images):,} images, but its labels are "
            f"{labels.dtype} of shape {labels.shape}."
        )
    if len(strays := np.flatnonzero((labels < 0) | (labels >= len(classes)))):
        raise DataFileError(
            f"{place}: image {strays[0]} has the label {labels[strays[0]]}, and there are "
            f"{len(classes)} classes."
        )
    return Arrays(images, labels.astype(np.int64), list(classes))
