"""IDX, MNIST's format: two zero bytes, a type, a number of dimensions, the sizes, and big-endian values."""

from __future__ import annotations

import math
import struct
from typing import IO

import numpy as np

from gradwell.data.pipeline.dataset import Dataset, PathLike
from gradwell.data.readers.files import GZIP_ERRORS, DataFileError, gzip_failure, open_binary, read_up_to

_DTYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_MAX_DIMENSIONS = 32


def _read(file: IO[bytes], path: PathLike) -> np.ndarray:
    magic = file.read(4)
    if len(magic) < 4 or any(magic[:2]) or magic[2] not in _DTYPES or not 0 < magic[3] <= _MAX_DIMENSIONS:
        raise DataFileError(f"{path}: this isn't an IDX file. It starts with {magic!r}.")
    if len(sizes := file.read(4 * magic[3])) < 4 * magic[3]:
        raise DataFileError(f"{path}: the file is cut short inside its header.")
    shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_DTYPES[magic[2]])
    size = math.prod(shape) * dtype.itemsize
    data = read_up_to(file, size + 1)  # reaching the end is also what checks a gzip file's checksum
    if len(data) != size:
        found = f"is cut short after {len(data)}" if len(data) < size else "has more"
        raise DataFileError(
            f"{path}: the shape {shape} in its header needs {size} bytes, and the file {found}."
        )
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def load_idx(path: PathLike) -> np.ndarray:
    """The array in an IDX file, which may be gzipped."""
    try:
        with open_binary(path) as file:
            return _read(file, path)
    except GZIP_ERRORS as error:
        raise gzip_failure(path, error) from None


def read_idx(path: PathLike, labels: PathLike | None = None) -> Dataset:
    """The rows of an IDX file. With a file of `labels`, pairs of a row and a label: int64, or a float."""
    values = load_idx(path)
    if labels is None:
        return Dataset.from_tensor_slices(values)
    targets = load_idx(labels)
    if len(targets) != len(values):
        raise DataFileError(f"{path} has {len(values)} rows, and {labels} has {len(targets)} labels.")
    return Dataset.from_tensor_slices(
        (values, targets if targets.dtype.kind == "f" else targets.astype(np.int64))
    )
