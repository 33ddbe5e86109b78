"""`batch`, `padded_batch` and `unbatch`."""

from __future__ import annotations

from typing import Any

from gradwell.data.pipeline.elements import array_leaf, count_rows, map_leaves, row_of
from gradwell.data.pipeline.packing import pack, unpack
from gradwell.data.pipeline.runs import Run
from gradwell.data.pipeline.stacking import combine, pad_leaves
from gradwell.data.pipeline.stage import END, Cursor, Stage, State


class Batch(Stage):
    """`padding` is the shapes and the values of `padded_batch`."""

    def __init__(self, input: Stage, size: int, drops: bool, padding: tuple[Any, Any] | None = None) -> None:
        self.inputs, self.size, self.drops, self.padding = (input,), size, drops, padding

    def describe(self) -> str:
        return f"{'padded_batch' if self.padding else 'batch'}({self.size}, drop_remainder={self.drops})"

    def count(self) -> int:
        count = self.inputs[0].count()
        return count if count < 0 else self.batches_in(count)

    def batches_in(self, count: int) -> int:
        return count // self.size if self.drops else -(-count // self.size)

    def open(self, run: Run) -> Cursor:
        return _BatchCursor(self, self.open_input(run))


class _BatchCursor(Cursor):
    def __init__(self, stage: Batch, input: Cursor) -> None:
        self.stage, self.input = stage, input
        self.least = stage.size if stage.drops else 1

    def next(self) -> Any:
        if not self.stage.padding:
            return self.input.batch(self.stage.size, self.least)
        elements = self.input.many(self.stage.size)
        return combine(pad_leaves, elements, *self.stage.padding) if len(elements) >= self.least else END

    def skip(self, count: int) -> int:
        return self.stage.batches_in(self.input.skip(count * self.stage.size))


class Unbatch(Stage):
    def __init__(self, input: Stage) -> None:
        self.inputs = (input,)

    def describe(self) -> str:
        return "unbatch()"

    def open(self, run: Run) -> Cursor:
        return _UnbatchCursor(self.open_input(run))


class _UnbatchCursor(Cursor):
    saved = ("row", "rows")

    def __init__(self, input: Cursor) -> None:
        self.input, self.row, self.rows = input, 0, 0
        self.columns: Any = None

    def next(self) -> Any:
        while self.row == self.rows:
            if (batch := self.input.next()) is END:
                return END
            columns = map_leaves(array_leaf, batch)
            self.rows, self.row, self.columns = count_rows(columns, "unbatch"), 0, columns
        self.row += 1
        return map_leaves(lambda column: row_of(column, self.row - 1), self.columns)

    def state(self) -> State:
        return {**super().state(), "batch": pack([self.columns if self.row < self.rows else None])}

    def restore(self, state: State) -> None:
        super().restore(state)
        (self.columns,) = unpack(state["batch"])
