"""Cuts a CSV file into blocks of cells, and refuses a row that doesn't fit the header."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from gradwell.data.pipeline.stage import END
from gradwell.data.readers.csv.layout import Layout, split_rows
from gradwell.data.readers.files import DataFileError, StreamReader, naming_the_line, open_text
from gradwell.data.readers.tables import Selection

_BLOCK_CHARACTERS = 1 << 18


class Block(NamedTuple):
    path: Path
    lines: list[int]  # where each row starts
    cells: list[str]  # of the chosen columns, row after row


class Rows(StreamReader):
    def __init__(self, path: Path, layout: Layout, selection: Selection) -> None:
        self.path, self.layout = path, layout
        places = [layout.cells[each] for each in selection.places_in(layout.finder())]
        self.pick = itemgetter(*places) if len(places) > 1 else itemgetter(slice(places[0], places[0] + 1))
        self.file, self.count, self.size = open_text(path, layout.encoding), 0, 0

    def _lines(self) -> Iterator[str]:
        while line := self.file.readline():
            self.count += 1
            if self.count > self.layout.lines_before:
                self.size += len(line)
                yield line

    def _require_fit(self, row: list[str], line: int) -> None:
        """Cells that no name stands over may come and go, if they are empty."""
        named = set(self.layout.cells)
        if len(row) <= max(named) or any(
            cell.strip() for place, cell in enumerate(row) if place not in named
        ):
            text = self.layout.delimiter.join(row)
            cause = f"it has {len(row)} cell{'s' * (len(row) > 1)}, and the header has {self.layout.width}"
            if len(row) == self.layout.width:
                cause = "it has a value in a column without a name"
            raise DataFileError(f"{self.path}, line {line}: {cause}: {text!r:.120}")

    def next(self) -> Any:
        block, layout = Block(self.path, [], []), self.layout
        width = layout.width if len(layout.cells) == layout.width else None
        self.size, line = 0, max(self.count, layout.lines_before) + 1
        try:
            with naming_the_line(self.path, layout.encoding, lambda: self.count):
                for row in split_rows(self._lines(), layout.delimiter, layout.quotes):
                    if row and (row[0].strip() or "".join(row).strip()):
                        if len(row) != width:
                            self._require_fit(row, line)
                        block.lines.append(line)
                        block.cells.extend(self.pick(row))
                        if self.size >= _BLOCK_CHARACTERS:
                            break
                    line = self.count + 1
        except csv.Error as error:
            cause = f"a quotation mark isn't closed, or text follows the closing one ({error})"
            if "field limit" in str(error):
                cause = f"a quotation mark isn't closed, or a cell passes csv.field_size_limit() ({error})"
            raise DataFileError(
                f"{self.path}, line {line}: {cause}. If this file doesn't quote its cells, give quotes=False."
            ) from None
        return block if block.lines else END
