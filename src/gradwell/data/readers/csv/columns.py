"""Decides each CSV column's type from all of its cells, and then converts blocks to those types."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradwell.core.dtypes import as_dtype, boolean, finfo, float32, float64, get_default_dtype, iinfo, int64
from gradwell.core.notices import warn
from gradwell.data.pipeline.stage import END
from gradwell.data.readers.csv.cells import MARKS, Cells
from gradwell.data.readers.csv.rows import Block, Rows
from gradwell.data.readers.files import DataFileError
from gradwell.data.readers.tables import Selection

_LATE_ROWS = 100  # text after so many rows of numbers is a surprise, however much of it follows


class _Sighting(NamedTuple):
    """The first cell of a column with some trait."""

    row: int
    where: str
    text: str


def _traits(cells: Cells) -> Iterator[tuple[str, np.ndarray]]:
    """The name of a trait that depends on the decimal mark ends with that mark."""
    is_truth = cells.is_among(["true", "false"])
    is_number = {mark: cells.is_number(mark) for mark in MARKS}
    yield "missing", cells.is_missing
    yield "empty", cells.is_among([""])
    yield "truth", is_truth
    yield "no truth", ~(is_truth | cells.is_missing | cells.is_among(["0", "1"]))
    yield "number", is_number["."] | is_number[","]
    yield "leading zero", cells.matches(r"0\d+")
    for mark, other in (MARKS, MARKS[::-1]):
        is_whole = cells.is_whole(mark)
        sizes = abs(cells.numbers(mark, is_number[mark], np.float64))
        is_finite = ~cells.matches("[-+]?(inf|infinity|nan)")
        yield "text" + mark, ~(is_number[mark] | cells.is_missing)
        yield "proof" + mark, is_number[mark] & ~is_number[other]
        yield "doubt" + mark, is_number[mark] & ~is_whole & cells.is_whole(other)
        yield "fraction" + mark, is_number[mark] & ~is_whole
        yield "past int64" + mark, is_whole & ~cells.fits_int64(mark, is_whole, sizes)
        yield (
            "past float32" + mark,
            is_finite & ((sizes >= 2**24) | ((sizes > 0) & (sizes < finfo(float32).tiny))),
        )
        yield "past float64" + mark, (is_whole & (sizes >= 2**53)) | (is_finite & np.isinf(sizes))


class Survey:
    """For each trait and column, how many cells have it, and the first that does."""

    def __init__(self, selection: Selection, missing: Sequence[str]) -> None:
        self.selection, self.missing, self.rows = selection, tuple(missing), 0
        self.counts: dict[tuple[str, int], int] = {}
        self.first: dict[tuple[str, int], _Sighting] = {}

    def read(self, rows: Rows) -> int:
        """Take in one file, and give its number of rows."""
        before = self.rows
        with closing(rows):
            while (block := rows.next()) is not END:
                self._add(block)
        return self.rows - before

    def _add(self, block: Block) -> None:
        width = len(self.selection.keys)
        cells = Cells(block.cells, width, self.missing)
        for trait, has in _traits(cells):
            if not has.any():
                continue
            grid = has[cells.codes]
            for column, count in enumerate(grid.sum(0).tolist()):
                if count and (key := (trait, column)) not in self.first:
                    row = int(grid[:, column].argmax())
                    where, text = f"{block.path}, line {block.lines[row]}", block.cells[row * width + column]
                    self.first[key] = _Sighting(self.rows + row, where, text.strip())
                self.counts[trait, column] = self.count(trait, column) + count
        self.rows += len(block.lines)

    def count(self, trait: str, column: int) -> int:
        return self.counts.get((trait, column), 0)

    def _about(self, trait: str, column: int) -> str:
        seen = self.first[trait, column]
        return f"{seen.where}: {seen.text!r:.80} in the column {self.selection.keys[column]!r}"

    def _refuse(self, trait: str, column: int, cause: str) -> None:
        if self.count(trait, column):
            raise DataFileError(f"{self._about(trait, column)} {cause}.")

    def _option(self, name: str, column: int, value: str) -> str:
        return f"{name}={{{self.selection.keys[column]!r}: {value}}}"

    def _decimal_mark(self, columns: list[int], has_semicolons: bool) -> str:
        """A cell like 1.234 is taken for a thousand only if its own column shows that."""
        proofs = {mark: [each for each in columns if self.count("proof" + mark, each)] for mark in MARKS}
        advice = 'Give decimal="." or decimal=","'
        if proofs["."] and proofs[","]:
            early, late = sorted(
                (("proof" + mark, proofs[mark][0]) for mark in MARKS), key=lambda key: self.first[key].row
            )
            self._refuse(*late, f"has another decimal mark than {self._about(*early)}. {advice}, and dtypes=")
        mark, other = MARKS[::-1] if proofs[","] else MARKS
        is_open = has_semicolons and not proofs[mark]
        for column in columns:
            for each in [] if column in proofs[mark] else [other, *[mark] * is_open]:
                self._refuse("doubt" + each, column, f"could be a decimal or a count of thousands. {advice}")
        return mark

    def _is_numeric(self, column: int) -> bool:
        """Whether its cells are mostly numbers, or all numbers for a long way."""
        numbers = self.count("number", column)
        texts = self.rows - numbers - self.count("missing", column)
        if not numbers or numbers >= texts:
            return numbers > 0
        first_text = max(self.first["text" + mark, column].row for mark in MARKS)
        return first_text - self.first["number", column].row >= _LATE_ROWS

    def _found_dtype(self, column: int, mark: str, default: Any) -> Any:
        count, as_text = self.count, self._option("dtypes", column, "str")
        has_gaps = count("missing", column) and default is None
        if 2 * count("truth", column) > self.rows - count("missing", column):
            self._refuse(
                "no truth", column, f"isn't true or false, as most there are. For text, give {as_text}"
            )
            return boolean
        if not self._is_numeric(column):
            return str
        is_first = count("text" + mark, column) == 1 and self.first["text" + mark, column].row == 0
        self._refuse(
            "text" + mark,
            column,
            "isn't a number, as the others there are. "
            + "If this line has the columns' names, give its number as header_line=. " * is_first
            + "If it means that the value is missing, list it in na_values=. "
            f"To read the column as text, give {as_text}",
        )
        if not count("fraction" + mark, column):
            if count("leading zero", column):
                seen = self._about("leading zero", column)
                warn(f"{seen} has a leading zero, so that column is text. Choose with {as_text} or gw.int64.")
                return str
            self._refuse("past int64" + mark, column, f"is too large for int64. Give {as_text} or gw.float64")
            if not has_gaps and (not isinstance(default, float) or default.is_integer()):
                return int64
            if has_gaps and not self.selection.is_label(column) and not count("past float64" + mark, column):
                seen, as_zero = self._about("missing", column), self._option("defaults", column, "0")
                warn(f"{seen} is missing, so those integers are floats with NaN. Give {as_zero} or dtypes=.")
        self._refuse(
            "past float64" + mark, column, f"has no exact float. Give {as_text}, defaults= or gw.float64"
        )
        return float64 if count("past float32" + mark, column) or get_default_dtype() is float64 else float32

    def _require_fit(self, column: int, dtype: Any, mark: str, default: Any) -> None:
        if dtype is boolean:
            self._refuse("no truth", column, "isn't true or false")
        elif dtype is not str:
            self._refuse("text" + mark, column, "isn't a number")
            if not dtype.is_floating_point:
                self._refuse("fraction" + mark, column, "isn't an integer")
                self._refuse("past int64" + mark, column, f"is too large for {dtype.name}")
        name = self.selection.keys[column]
        if default is not None:
            fits = isinstance(default, str) == (dtype is str)
            if not fits or (
                dtype is not str and not dtype.is_floating_point and dtype.numpy.type(default) != default
            ):
                raise TypeError(
                    f"The default of {name!r} is {default!r}, and that column is {_name_of(dtype)}."
                )
        elif self.selection.is_label(column) or not (dtype is str or dtype.is_floating_point):
            advice = f"is missing. Give a value for it with {self._option('defaults', column, '...')}"
            self._refuse("empty" if dtype is str else "missing", column, advice)

    def decide(self, given: list[Any], defaults: list[Any], mark: str | None, has_semicolons: bool) -> Schema:
        given = [each if each in (None, str) else as_dtype(each) for each in given]
        if any(getattr(each, "is_complex", False) for each in given):
            raise NotImplementedError("read_csv doesn't read complex numbers.")
        numeric = [
            column
            for column, dtype in enumerate(given)
            if (self._is_numeric(column) if dtype is None else dtype is not str)
        ]
        mark = mark or self._decimal_mark(numeric, has_semicolons)
        dtypes = [
            each or self._found_dtype(column, mark, defaults[column]) for column, each in enumerate(given)
        ]
        for column, dtype in enumerate(dtypes):
            self._require_fit(column, dtype, mark, defaults[column])
        return Schema(self.selection, dtypes, defaults, mark, self.missing)


def _name_of(dtype: Any) -> str:
    return "text" if dtype is str else dtype.name


@dataclass(frozen=True)
class Schema:
    selection: Selection
    dtypes: list[Any]
    defaults: list[Any]
    mark: str
    missing: tuple[str, ...]

    def describe(self) -> str:
        return f"{self.selection.describe()}; {', '.join(map(_name_of, self.dtypes))}"

    def _values(self, cells: Cells, dtype: Any, codes: np.ndarray) -> np.ndarray:
        """The value of each different cell among `codes`, in the widest dtype of this kind."""
        if dtype is str:
            return cells.texts.to_numpy(zero_copy_only=False)
        if dtype is boolean:
            return cells.is_among(["true", "1"])
        chosen = np.zeros_like(cells.is_missing)
        chosen[codes] = True
        chosen &= ~cells.is_missing
        if not dtype.is_floating_point:
            return cells.numbers(self.mark, chosen, np.int64)
        return np.where(chosen, cells.numbers(self.mark, chosen, np.float64), np.nan)

    def _narrowed(self, values: np.ndarray, dtype: Any, block: Block, columns: list[int]) -> np.ndarray:
        limits = finfo(dtype) if dtype.is_floating_point else iinfo(dtype)
        for place, row in np.argwhere(np.isfinite(values) & ((values < limits.min) | (values > limits.max)))[
            :1
        ]:
            raise DataFileError(
                f"{block.path}, line {block.lines[row]}: {values[place, row]} in the column "
                f"{self.selection.keys[columns[place]]!r} is outside the range of {dtype.name}."
            )
        return values.astype(dtype.numpy)

    def convert(self, block: Block) -> Any:
        cells = Cells(block.cells, len(self.dtypes), self.missing)
        converted: dict[int, np.ndarray] = {}
        for dtype in dict.fromkeys(self.dtypes):
            columns = [column for column, each in enumerate(self.dtypes) if each is dtype]
            codes = cells.codes.T[columns]
            values = self._values(cells, dtype, codes)[codes]
            for place, column in enumerate(columns):
                if (default := self.defaults[column]) is not None:
                    is_gap = cells.is_among([""]) if dtype is str else cells.is_missing
                    values[place, is_gap[codes[place]]] = default
            if dtype not in (str, boolean):
                values = self._narrowed(values, dtype, block, columns)
            converted.update(zip(columns, values))
        return self.selection.element([converted[column] for column in range(len(self.dtypes))])
