"""Handwritten digits of 8 by 8 pixels. `digits.LICENSE` says whose they are."""

from __future__ import annotations

from importlib import resources
from typing import NamedTuple

import numpy as np

from gradwell.core.dtypes import float32
from gradwell.core.tensor import Tensor
from gradwell.ops.creation import tensor

_BRIGHTEST = 16
_HELD_OUT = 360  # a fifth


class Examples(NamedTuple):
    images: Tensor  # (N, channels, height, width)
    labels: Tensor  # (N,)


def load_digits() -> tuple[Examples, Examples]:
    """Training and test examples, with pixels from 0 to 1. The split is random, and always the same."""
    with resources.as_file(resources.files("gradwell.datasets") / "digits.csv.gz") as path:
        rows = np.loadtxt(path, dtype=np.int64, delimiter=",")
    rows = np.random.RandomState(0).permutation(rows)  # NumPy never changes this generator's stream
    return _examples(rows[_HELD_OUT:]), _examples(rows[:_HELD_OUT])


def _examples(rows: np.ndarray) -> Examples:
    pixels = rows[:, :-1].reshape(-1, 1, 8, 8) / _BRIGHTEST
    return Examples(tensor(pixels, dtype=float32), tensor(rows[:, -1]))
