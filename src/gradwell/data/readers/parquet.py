"""Parquet files, read through pyarrow a part of a row group at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gradwell.core.extras import needing_extra
from gradwell.core.notices import warn
from gradwell.data.pipeline.dataset import Dataset
from gradwell.data.pipeline.elements import map_leaves, usable
from gradwell.data.pipeline.stage import END
from gradwell.data.readers.files import DataFileError, Paths, end_to_end, find_files
from gradwell.data.readers.tables import BlockReader, Finder, Selection, TableFile, keys_for, require_names

with needing_extra("data", "Reading Parquet files"):
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.parquet as pq

_BLOCK_BYTES = 1 << 22
_MOST_BLOCK_ROWS = 1 << 14
_BUFFER_BYTES = 1 << 20  # without a buffer, pyarrow loads a row group's columns whole


@contextmanager
def _reading(where: object) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, PermissionError):
        raise
    except (pa.ArrowException, OSError) as error:
        raise DataFileError(f"{where}: this is damaged, or isn't Parquet ({str(error).strip()}).") from None


def _open(path: Path) -> Any:
    with _reading(path):
        return pq.ParquetFile(
            path, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        )


def _is_list(kind: Any) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


class _Missing(Exception):
    """Its argument is the row."""


def _values(array: Any, default: Any, needs_all: bool) -> Any:
    """A column as `BlockReader` wants it."""
    kind, types = array.type, pa.types
    if types.is_dictionary(kind):
        return _values(array.dictionary_decode(), default, needs_all)
    if isinstance(kind, pa.BaseExtensionType):
        return _values(array.storage, default, needs_all)
    if types.is_struct(kind):
        return {field.name: _values(part, default, needs_all) for field, part in zip(kind, array.flatten())}
    if types.is_temporal(kind) or types.is_null(kind):
        array = array.cast(pa.int64() if types.is_duration(kind) else pa.string())
    elif types.is_decimal(kind):
        array = array.cast(pa.float64())
    is_text = array.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    if array.null_count:
        if default is not None and not _is_list(kind):
            array = array.fill_null(pa.scalar(default).cast(array.type))
        elif needs_all or not (is_text or types.is_floating(array.type)):
            raise _Missing(pc.index(array.is_null(), True).as_py())
        elif is_text:
            array = array.fill_null("")
    if _is_list(kind):
        return _lists(array, default, needs_all)
    if types.is_nested(kind):
        raise TypeError(kind)
    return usable(array.to_numpy(zero_copy_only=False))


def _lists(array: Any, default: Any, needs_all: bool) -> Any:
    lengths = pc.list_value_length(array).to_numpy()
    ends = np.cumsum(lengths)
    try:
        items = _values(array.flatten(), default, needs_all)
    except _Missing as missing:
        raise _Missing(int(np.searchsorted(ends, missing.args[0], "right"))) from None

    def split(values: Any) -> Any:
        if isinstance(values, list):
            raise TypeError("lists of lists that differ in length")
        if len(set(lengths.tolist())) == 1:
            return values.reshape(len(lengths), lengths[0], *values.shape[1:])
        return [values[start:end] for start, end in pairwise([0, *ends])]

    return map_leaves(split, items)


class _Blocks(BlockReader):
    def __init__(self, path: Path, selection: Selection, names: list[str], defaults: list[Any]) -> None:
        super().__init__()
        self.path, self.selection, self.names, self.defaults = path, selection, names, defaults
        self.file = _open(path)
        self.batches = self._batches_from(0)
        self.rows_read = 0

    def _batches_from(self, first: int) -> Iterator[Any]:
        for number in range(self.file.num_row_groups):
            group = self.file.metadata.row_group(number)
            if first >= group.num_rows:
                first -= group.num_rows
                continue
            size = min(_MOST_BLOCK_ROWS, 1 + _BLOCK_BYTES * group.num_rows // max(1, group.total_byte_size))
            for batch in self.file.iter_batches(size, [number], self.names, use_threads=False):
                if first < len(batch):
                    yield batch.slice(first)
                first = max(0, first - len(batch))

    def next_start(self) -> Any:
        return self.rows_read

    def go_to(self, start: Any) -> None:
        self.batches, self.rows_read = self._batches_from(start), start

    def _column(self, batch: Any, column: int) -> Any:
        name = self.names[column]
        try:
            return _values(batch.column(name), self.defaults[column], self.selection.is_label(column))
        except _Missing as missing:
            raise DataFileError(
                f"{self.path}, row {self.rows_read + missing.args[0] + 1}: {name!r} has no value. "
                f"Give one with defaults={{{name!r}: ...}}, or leave it out with columns=."
            ) from None
        except (TypeError, OverflowError, pa.ArrowException) as error:
            raise DataFileError(
                f"{self.path}: the column {name!r} can't be tensors ({error}). Leave it out with columns=."
            ) from None

    def read_block(self) -> Any:
        with _reading(f"{self.path}, from row {self.rows_read + 1}"):
            if (batch := next(self.batches, None)) is None:
                return END
        block = self.selection.element([self._column(batch, column) for column in range(len(self.names))])
        self.rows_read += len(batch)
        return block

    def close(self) -> None:
        self.file.close()


def _warn_of_partitions(paths: list[Path], stored: list[str]) -> None:
    """Spark and pyarrow move a column that they split by out of the files, into folders like `year=2024`."""
    folders = [{part for part in path.parent.parts if "=" in part} for path in paths]
    differing = set.union(*folders) - set.intersection(*folders)
    if lost := sorted({part.partition("=")[0] for part in differing} - set(stored)):
        warn(
            f"The columns {lost} are only in the names of folders, as in {paths[0]}, and aren't read. "
            "Add them in a `map` for each folder, or name the columns that you need in columns=."
        )


def read_parquet(
    paths: Paths,
    label: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Dataset:
    """A dict of the columns for each row, or with `label` a pair of the other columns and that one.

    Names are matched as `read_csv` matches them, and columns keep their dtypes. A missing float is NaN and a
    missing string is empty. Any other missing value, or a missing label, needs an entry in `defaults`.
    """
    require_names(label, columns=columns)
    stages: list[TableFile] = []
    for path in (found := find_files(paths)):
        with _open(path) as file:
            schema, count = file.schema_arrow, file.metadata.num_rows
        fields = [each for each in schema if not each.name.startswith("__index_level_")]  # pandas's own
        find = Finder(keys_for([each.name for each in fields], path), path)
        if not stages:
            selection = Selection.of(find, columns, label)
            if columns is None:
                _warn_of_partitions(found, schema.names)
            fillers = selection.settings(find, defaults)
            first_types = [fields[place].type for place in selection.places_in(find)]
        fields = [fields[place] for place in selection.places_in(find)]
        for field, kind in zip(fields, first_types):
            if field.type != kind:
                raise DataFileError(
                    f"{path}: {field.name!r} is {field.type}, and in {stages[0].path} it is {kind}."
                )
        reader = partial(_Blocks, selection=selection, names=[each.name for each in fields], defaults=fillers)
        stages.append(TableFile(f"parquet({selection.describe()})", path, reader, count))
    return end_to_end(stages)
