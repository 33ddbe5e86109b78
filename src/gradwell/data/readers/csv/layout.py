"""Finds a CSV file's delimiter and its header, from its first lines."""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gradwell.data.pipeline.columns import folded
from gradwell.data.readers.files import DataFileError, first_bytes, naming_the_line, open_text
from gradwell.data.readers.tables import Finder, keys_for

_DELIMITERS = "\t;|,"  # in a tie the comma loses, since it is also a decimal mark
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 1 << 22
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_OTHER_FORMATS = {
    b"PK\x03\x04": "a workbook or a zip archive. Save the table as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save the table as CSV",
    b"PAR1": "a Parquet file. Use read_parquet",
}


class Hints(NamedTuple):
    """What the caller said. `wanted` are names that the header must have."""

    encoding: str
    quotes: bool
    delimiter: str | None
    header_line: int | None
    names: Sequence[str] | None
    wanted: list[str]


@dataclass(frozen=True)
class Layout:
    where: str  # the header's place, for messages
    encoding: str
    delimiter: str
    quotes: bool
    lines_before: int  # those before the first row
    width: int  # the header's number of cells
    keys: list[str]
    cells: list[int]  # where in a row each key's cell is. Any other cell must be empty

    def finder(self) -> Finder:
        return Finder(self.keys, self.where)


def split_rows(lines: Iterable[str], delimiter: str, quotes: bool, strict: bool = True) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=strict)


class _Row(NamedTuple):
    line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def has_number(self) -> bool:
        return any(map(_NUMBER.fullmatch, self.cells))


class _Sample:
    """The first rows that aren't empty, as one delimiter splits them."""

    def __init__(self, lines: list[str], skipped: int, delimiter: str, quotes: bool) -> None:
        self.delimiter, self.rows = delimiter, []
        reader, line = split_rows(lines[skipped:], delimiter, quotes, strict=False), skipped + 1
        with suppress(csv.Error):  # it is reported when that row is read
            for cells in reader:
                if (row := _Row(line, skipped + reader.line_num, [each.strip() for each in cells])).filled:
                    self.rows.append(row)
                line = row.last_line + 1
        widths = Counter(len(row.cells) for row in self.rows if len(row.cells) > 1)
        self.agreeing, width = max(((count, width) for width, count in widths.items()), default=(0, 1))
        if 3 * widths.total() < len(self.rows) and self.agreeing < 2:
            self.agreeing, width = 0, 1
        usual = (row for row in self.rows if len(row.cells) == width)
        self.used = {place for row in usual for place, cell in enumerate(row.cells) if cell} or {0}

    def _is_full(self, row: _Row) -> bool:
        """pandas leaves the name of its first column empty."""
        first = min(self.used)
        has_index = len(row.cells) > first + 1 and not row.cells[first]
        return 2 * (row.filled + has_index) > len(self.used)

    def header(self, path: Path, wanted: list[str]) -> _Row:
        """Whatever is above it is a title, so a doubt is an error."""
        full = [row for row in self.rows if self._is_full(row)] or self.rows
        names = set(map(folded, wanted))
        rows = [*full, *(row for row in self.rows if row.filled > 1)]  # or the rows are wider than the header
        header = next((row for row in rows if names and names <= set(map(folded, row.cells))), None)
        is_evident = header is not None
        if header is None:
            # A title with a delimiter in it is narrower than the table.
            header = next((row for row in full if len(row.cells) > max(self.used)), full[0])
            if header.has_number:
                header = full[0]
            if header.has_number:
                may_be_one_column = self.delimiter == "," and len(self.used) == 2 and header.line > 1
                raise DataFileError(
                    f"{path}, line {header.line}: this has numbers where the columns' names should be. Give "
                    f"names=[...] if there is no header, or else its line, as in header_line={header.line}."
                    + ' For one column with decimal commas, give delimiter=";".'
                    * may_be_one_column
                )
        if not (above := self.rows[: self.rows.index(header)]):
            return header
        is_apart = above[-1].last_line + 1 < header.line
        is_padded = all(len(row.cells) > max(self.used) for row in above)
        heads_numbers = any(row.has_number for row in self.rows[len(above) + 1 :])
        has_data_above = any(row.filled >= len(self.used) > 1 and row.has_number for row in above)
        if not is_apart and (has_data_above or not (is_evident or is_padded or heads_numbers)):
            raise DataFileError(
                f"{path}, line {above[-1].line}: this could be a title or a part of the table. Say where the "
                f"columns' names are, such as header_line={header.line}, or give the delimiter."
            )
        return header


def _first_lines(path: Path, hints: Hints) -> list[str]:
    if other := _OTHER_FORMATS.get(first_bytes(path, 4)):
        raise DataFileError(f"{path}: this is {other}.")
    lines: list[str] = []
    size = shown = 0
    with open_text(path, hints.encoding) as file, naming_the_line(path, hints.encoding, lambda: len(lines)):
        while shown < _SAMPLE_LINES and size < _SAMPLE_CHARACTERS and (line := file.readline()):
            lines.append(line)
            if len(lines) >= (hints.header_line or 0):
                size, shown = size + len(line), shown + bool(line.strip(_DELIMITERS + " \n"))
            if "\0" in line:
                raise DataFileError(
                    f"{path}, line {len(lines)}: this isn't {hints.encoding} text (it has a zero byte). "
                    'If it is text, name its encoding, such as encoding="utf-16-le".'
                )
    return lines


def _layout(path: Path, hints: Hints, sample: _Sample, skipped: int) -> Layout:
    if hints.names is not None and hints.header_line is None:
        where, lines_before = str(path), skipped
    else:
        if not sample.rows or hints.header_line not in (None, sample.rows[0].line):
            place = "the file" if hints.header_line is None else f"line {hints.header_line}"
            raise DataFileError(f"{path}: {place} is empty, where the columns' names should be.")
        header = sample.rows[0] if hints.header_line else sample.header(path, hints.wanted)
        where, lines_before = f"{path}, line {header.line}", header.last_line
    names = list(header.cells if hints.names is None else hints.names)
    cells = [place for place, name in enumerate(names) if name or place in sample.used]
    keys = keys_for([names[place] or f"column {place + 1}" for place in cells], where)
    return Layout(
        where, hints.encoding, sample.delimiter, hints.quotes, lines_before, len(names), keys, cells
    )


def find_layout(path: Path, hints: Hints) -> Layout:
    lines = _first_lines(path, hints)
    declared = re.fullmatch(r'"?sep=(.)"?\s*', lines[0]) if lines else None  # which Excel understands
    skipped = hints.header_line - 1 if hints.header_line else int(bool(declared))
    delimiters = hints.delimiter or (declared[1] if declared else _DELIMITERS)
    samples = [_Sample(lines, skipped, each, hints.quotes) for each in delimiters]
    samples.sort(key=lambda sample: -sample.agreeing)
    # A file in which no delimiter shows has one column.
    errors = []
    for sample in [each for each in samples if each.agreeing] or samples[-1:]:
        try:
            layout = _layout(path, hints, sample, skipped)
            for name in hints.wanted:
                layout.finder()(name)
            return layout
        except DataFileError as error:
            errors.append(error)
    raise errors[0]
