"""NumPy's `.npy` and `.npz` files. Nothing in them is ever unpickled."""

from __future__ import annotations

import tokenize
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gradwell.data.pipeline.dataset import Dataset, PathLike
from gradwell.data.pipeline.elements import count_rows, map_leaves, usable
from gradwell.data.pipeline.sources import Arrays, Range, Rows
from gradwell.data.readers.files import DataFileError, first_bytes

_MAGICS = {"npy": b"\x93NUMPY", "npz": b"PK"}
_DAMAGE = (ValueError, TypeError, EOFError, SyntaxError, tokenize.TokenError, zipfile.BadZipFile, zlib.error)


@contextmanager
def _reading(path: PathLike, kind: str) -> Iterator[None]:
    start = first_bytes(path, 6)
    if not start.startswith(_MAGICS[kind]):
        hints = [f" Use read_{other}." for other, magic in _MAGICS.items() if start.startswith(magic)]
        raise DataFileError(f"{path}: this isn't an .{kind} file. It starts with {start!r}.{''.join(hints)}")
    try:
        yield
    except DataFileError:
        raise
    except _DAMAGE as error:
        cause = str(error).rstrip(".")
        if "object" in cause.lower():
            cause = "it holds Python objects, and loading those could run code. Save numbers or strings"
        elif "mmap length" in cause:
            cause = "the file is cut short"
        raise DataFileError(f"{path}: {cause}.") from None


def _with_fields(array: np.ndarray) -> Any:
    if array.dtype.names:
        return {name: _with_fields(array[name]) for name in array.dtype.names}
    return np.asarray(array)


def _rows(table: Arrays, caller: str) -> Dataset:
    count = count_rows(table.columns, caller)
    map_leaves(lambda column: usable(column[:0]), table.columns)  # which refuses a dtype that tensors lack
    return Dataset(Rows(Range(count), table))


class _Mapped(Arrays):
    """Goes to another process as its path."""

    def __init__(self, path: Path) -> None:
        super().__init__(_with_fields(np.load(path, mmap_mode="r", allow_pickle=False)))
        self.path = path

    def __reduce__(self) -> Any:
        return _Mapped, (self.path,)


def read_npy(path: PathLike) -> Dataset:
    """The rows of an array, or dicts for a structured one. The file is mapped, and not loaded."""
    with _reading(path, "npy"):
        return _rows(_Mapped(Path(path).absolute()), "read_npy")


def read_npz(path: PathLike, label: str | None = None, *, columns: Sequence[str] | None = None) -> Dataset:
    """A dict with a row of each array, or of those in `columns`. With `label`, a dict and that row."""
    if isinstance(columns, str):
        raise TypeError(f"columns is a list of names, such as [{columns!r}].")
    with _reading(path, "npz"), open(path, "rb") as file, np.load(file, allow_pickle=False) as archive:
        names = [name for name in (archive.files if columns is None else columns) if name != label]
        arrays = {}
        for name in names if label is None else [*names, label]:
            if name not in archive.files:
                raise DataFileError(f"{path}: there is no array {name!r}. The arrays are {archive.files}.")
            arrays[name] = np.asarray(archive[name])
        if len({each.shape[:1] for each in arrays.values()}) > 1:
            shapes = ", ".join(f"{name} {each.shape}" for name, each in arrays.items())
            raise DataFileError(f"{path}: the arrays differ in length ({shapes}). Choose some with columns=.")
        features = {name: _with_fields(arrays[name]) for name in names}
        return _rows(
            Arrays(features if label is None else (features, _with_fields(arrays[label]))), "read_npz"
        )
