"""What CSV and Parquet share: choosing columns by name, and rows that are read a block at a time."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from gradwell.data.pipeline.columns import Columns, folded
from gradwell.data.pipeline.elements import leaves, map_leaves, row_of
from gradwell.data.pipeline.runs import Run
from gradwell.data.pipeline.stacking import combine, stack_leaves
from gradwell.data.pipeline.stage import END, Cursor
from gradwell.data.readers.files import DataFileError, File, FileCursor, FileReader


def keys_for(names: Sequence[str], where: object) -> list[str]:
    """Names without spare spaces."""
    keys = [" ".join(unicodedata.normalize("NFC", name).split()) for name in names]
    for key, count in Counter(keys).items():
        if count > 1:
            raise DataFileError(f"{where}: {count} columns are named {key!r}.")
    return keys


class Finder:
    """Finds a file's columns by their names, however those are spelt."""

    def __init__(self, keys: Sequence[str], where: object) -> None:
        self.keys, self.where = keys, where
        self.exact = {key: index for index, key in enumerate(keys)}

    def __call__(self, name: str) -> int:
        if name in self.exact:
            return self.exact[name]
        found = [index for index, key in enumerate(self.keys) if folded(key) == folded(name)]
        if len(found) != 1:
            amount = "more than one" if found else "no"
            raise DataFileError(f"{self.where}: there is {amount} column {name!r} among {self.keys!r:.500}.")
        return found[0]


def _spelt_like(label: str | None, find: Finder) -> Sequence[str]:
    """A program that asks for `species` gets the same keys from a file whose header is in capitals."""
    if label is None or not label.islower() or find.keys[find(label)].islower():
        return find.keys
    counts = Counter(map(folded, find.keys))
    return [key.lower() if counts[folded(key)] == 1 else key for key in find.keys]


@dataclass(frozen=True)
class Selection:
    """The columns that are read, spelt as the caller or else the first file does. A label comes last."""

    keys: list[str]
    has_label: bool
    is_whole: bool  # whether that is meant to be all of a file's columns

    @classmethod
    def of(cls, find: Finder, columns: Sequence[str] | None, label: str | None) -> Selection:
        chosen = {find(name): name for name in (_spelt_like(label, find) if columns is None else columns)}
        if label is not None:
            chosen.pop(find(label), None)
            chosen[find(label)] = label
        keys = list(chosen.values())
        if not keys:
            raise DataFileError(f"{find.where}: there is no column to read.")
        return cls(keys, label is not None, columns is None)

    def places_in(self, find: Finder) -> list[int]:
        places = list(map(find, self.keys))
        if self.is_whole and (extra := set(range(len(find.keys))) - set(places)):
            raise DataFileError(
                f"{find.where}: the first file has no column {find.keys[min(extra)]!r}. Choose with columns=."
            )
        return places

    def settings(self, find: Finder, by_name: Mapping[str, Any] | None) -> list[Any]:
        """An option's value for each column, or None."""
        by_place = {find(name): value for name, value in (by_name or {}).items()}
        return [by_place.get(find(key)) for key in self.keys]

    def is_label(self, column: int) -> bool:
        return self.has_label and column == len(self.keys) - 1

    def element(self, values: Sequence[Any]) -> Any:
        if self.has_label:
            return Columns(zip(self.keys[:-1], values)), values[-1]
        return Columns(zip(self.keys, values))

    def describe(self) -> str:
        return f"{', '.join(self.keys)}{' as the label' * self.has_label}"


def require_names(label: Any, **lists: Any) -> None:
    if not isinstance(label, str | None):
        raise TypeError(f"label is one column's name, not {label!r}. For several, take them in a `map`.")
    for argument, names in lists.items():
        if isinstance(names, str):
            raise TypeError(f"{argument} is a list, such as [{names!r}].")


class BlockReader(FileReader):
    """A block is an element with a column at each leaf: an array, or a list of arrays that differ."""

    def __init__(self) -> None:
        self.block: Any = None
        self.start: Any = None  # the block's place in the file
        self.row = self.rows = 0

    def next_start(self) -> Any:
        """Where the next block is."""
        raise NotImplementedError

    def go_to(self, start: Any) -> None:
        raise NotImplementedError

    def read_block(self) -> Any:
        """The next block, or `END`."""
        raise NotImplementedError

    def _has_rows(self) -> bool:
        while self.row >= self.rows:
            start = self.next_start()
            if (block := self.read_block()) is END:
                return False
            self.start, self.block = start, block
            self.row, self.rows = self.row - self.rows, len(leaves(block)[0])
        return True

    def next(self) -> Any:
        if not self._has_rows():
            return END
        self.row += 1
        return map_leaves(lambda column: row_of(column, self.row - 1), self.block)

    def pieces(self, count: int) -> list[Any]:
        """The next rows, as views of one or more blocks."""
        pieces = []
        while count and self._has_rows():
            rows = slice(self.row, min(self.row + count, self.rows))
            pieces.append(map_leaves(itemgetter(rows), self.block))
            count, self.row = count - (rows.stop - self.row), rows.stop
        return pieces

    def place(self) -> Any:
        return [self.start, self.row]

    def seek(self, place: Any) -> None:
        """`row` may lie past its block, so a state doesn't depend on the blocks' size."""
        if place[0] is not None:
            self.go_to(place[0])
        self.start, self.row = place


def _joined(pieces: Sequence[Any]) -> Any:
    if all(isinstance(each, np.ndarray) and each.shape[1:] == pieces[0].shape[1:] for each in pieces):
        return np.concatenate(pieces)
    return stack_leaves([row for piece in pieces for row in piece])


class _TableCursor(FileCursor):
    def batch(self, count: int, least: int) -> Any:
        pieces = self.read("pieces", count)
        if pieces is END or sum(len(leaves(piece)[0]) for piece in pieces) < least:
            return END
        return combine(_joined, pieces)


class TableFile(File):
    """Its batches are cut from blocks, and not stacked from rows. The file must stay as it was first seen."""

    def __init__(self, call: str, path: Path, reader: Any, length: int) -> None:
        super().__init__(call, path, partial(_unchanged, reader, _stamp(path)), length)

    def open(self, run: Run) -> Cursor:
        return _TableCursor(self)


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _unchanged(reader: Any, stamp: tuple[int, int], path: Path) -> FileReader:
    if _stamp(path) != stamp:
        raise DataFileError(f"{path} has changed since its dataset was made. Make the dataset again.")
    return reader(path)
