"""Where elements begin: a range of indices, a table that is read at them, or a Python generator.

Data that can be read by index is `Rows(Range(...), table)`. `shuffle`, `take`, `skip`, `shard`, `repeat` and
`batch` go between those two, so they move integers, and a batch is one gather.
"""

from __future__ import annotations

import inspect
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gradwell.data.pipeline.elements import (
    array_leaf,
    as_result,
    copied,
    leaves,
    map_leaves,
    row_of,
    usable,
)
from gradwell.data.pipeline.mapping import Map
from gradwell.data.pipeline.runs import Draws, Run
from gradwell.data.pipeline.stage import END, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Cursor, Stage, State
from gradwell.data.pipeline.threads import check_stopped

_SAMPLED_VALUES = 256  # of each array, to tell one dataset from another of the same shape


class Range(Stage):
    gives_indices = True

    def __init__(self, length: int, start: int = 0, step: int = 1) -> None:
        self.length, self.start, self.step = length, start, step

    def describe(self) -> str:
        stop = None if self.length == INFINITE_CARDINALITY else self.start + self.length * self.step
        return f"range({self.start}, {stop}, {self.step})"

    def count(self) -> int:
        return self.length

    def open(self, run: Run) -> Cursor:
        return _RangeCursor(self)


class _RangeCursor(Cursor):
    saved = ("position",)

    def __init__(self, stage: Range) -> None:
        self.stage, self.position = stage, 0

    def skip(self, count: int) -> int:
        check_stopped()
        if self.stage.length != INFINITE_CARDINALITY:
            count = min(count, self.stage.length - self.position)
        self.position += count
        return count

    def next(self) -> Any:
        return self.stage.start + (self.position - 1) * self.stage.step if self.skip(1) else END

    def many(self, count: int) -> list[Any]:
        first, step = self.stage.start + self.position * self.stage.step, self.stage.step
        return list(range(first, first + self.skip(count) * step, step))


class Table:
    """Elements that can be read by index, from any thread."""

    gathers = True  # whether `read` also takes an array of indices, and gives their batch

    def describe(self) -> str:
        raise NotImplementedError

    def read(self, index: Any) -> Any:
        raise NotImplementedError


class Numbers(Table):
    """Each index is its own element."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype = dtype

    def describe(self) -> str:
        return f"numbers({self.dtype.name})"

    def read(self, index: Any) -> Any:
        return np.array(index, self.dtype)


class Arrays(Table):
    """A nest of arrays with one first size. They may be mapped from a file, and are never written."""

    def __init__(self, columns: Any) -> None:
        self.columns = columns

    def describe(self) -> str:
        arrays, checksum = leaves(self.columns), 0
        for each in arrays:
            count = min(each.size, _SAMPLED_VALUES)
            sample = each.flat[[place * each.size // count for place in range(count)]]
            data = ascii(sample.tolist()).encode() if each.dtype.hasobject else sample.tobytes()
            checksum = zlib.crc32(data, checksum)
        shapes = ", ".join(f"{each.dtype.name}{list(each.shape)}" for each in arrays)
        return f"rows({shapes}; checksum {checksum:08x})"

    def read(self, index: Any) -> Any:
        if type(index) is int:
            return map_leaves(lambda column: row_of(column, index), self.columns)
        return map_leaves(lambda column: _gather(column, index), self.columns)


def _gather(column: np.ndarray, indices: np.ndarray) -> Any:
    # `take` is the quicker, but first copies the whole of an array that isn't dense.
    is_dense = column.flags.c_contiguous and column.flags.aligned
    return usable(column.take(indices, 0) if is_dense else column[indices])


class Rows(Map):
    def __init__(self, indices: Stage, table: Table, parallel_calls: int | None = None) -> None:
        super().__init__(indices, table.read, parallel_calls)
        self.table = table

    def describe(self) -> str:
        return self.table.describe()

    def apply(self, element: Any, run: Run, position: int) -> Any:
        return self.table.read(element)

    def at(self, indices: Stage) -> Rows:
        return Rows(indices, self.table, self.parallel_calls)


def as_one_row(leaf: Any) -> np.ndarray:
    leaf = array_leaf(leaf)
    if not isinstance(leaf, np.ndarray | str | bytes):
        raise TypeError(f"from_tensors takes tensors, numbers and strings, not a {type(leaf).__name__}.")
    return leaf[None] if isinstance(leaf, np.ndarray) else np.array([leaf], object)


def side_by_side(nest: Any) -> Rows | None:
    """Zipped stages as one table, if each is the rows of some arrays in their order."""
    stages = leaves(nest)
    for each in stages:
        if not (isinstance(each, Rows) and type(each.table) is Arrays and isinstance(each.inputs[0], Range)):
            return None
    columns = map_leaves(lambda each: each.table.columns, nest)
    return Rows(Range(min(each.count() for each in stages)), Arrays(columns))


class Generated(Stage):
    """What a Python iterable gives, each item through `convert`."""

    def __init__(
        self,
        make: Callable[[], Iterable[Any]],
        description: str,
        convert: Callable[[Any], Any] = as_result,
        length: int = UNKNOWN_CARDINALITY,
    ) -> None:
        self.make, self.description, self.convert, self.length = make, description, convert, length

    def describe(self) -> str:
        return self.description

    def count(self) -> int:
        return self.length

    def open(self, run: Run) -> Cursor:
        return _GeneratorCursor(self, Draws(run, 0))


class _GeneratorCursor(Cursor):
    saved = ("position", "has_ended")

    def __init__(self, stage: Generated, draws: Draws) -> None:
        self.stage, self.draws = stage, draws
        self.position, self.has_ended = 0, False
        self.items: Iterator[Any] | None = None

    def _next_item(self) -> Any:
        check_stopped()
        if self.has_ended:
            return END
        self.has_ended = True  # if it raises
        if self.items is None:
            self.items = self.draws.call(lambda: iter(self.stage.make()), continues=True)
            if (
                inspect.isgenerator(self.items)
                and inspect.getgeneratorstate(self.items) == inspect.GEN_CLOSED
            ):
                raise RuntimeError(
                    f"{self.stage.description} got a generator that is used up, so this pass would be empty. "
                    "The function must make a new one at each call."
                )
        item = self.draws.call(next, self.items, END, continues=True)
        self.has_ended = item is END
        self.position += not self.has_ended
        return item

    def next(self) -> Any:
        item = self._next_item()
        return END if item is END else copied(self.stage.convert(item))  # it may fill one buffer again

    def skip(self, count: int) -> int:
        return next((done for done in range(count) if self._next_item() is END), count)

    def restore(self, state: State) -> None:
        """Python can't save a generator, so it runs again up to where it was."""
        if state["has_ended"]:
            super().restore(state)
        elif self.skip(state["position"]) < state["position"]:
            raise ValueError(
                f"The state was saved after {state['position']} items of {self.stage.description}, which "
                f"now ends after {self.position}."
            )

    def close(self) -> None:
        items, self.items = self.items, None
        if hasattr(items, "gi_frame"):
            items.close()  # type: ignore[union-attr]


def from_loaders_batch(batch: Any) -> Any:
    """A DataLoader gives lists for tuples, and a list or a tuple for a batch of strings."""
    if isinstance(batch, dict):
        return {key: from_loaders_batch(part) for key, part in batch.items()}
    if not isinstance(batch, list | tuple):
        return as_result(batch)
    if all(isinstance(each, str | bytes) for each in batch):
        return np.array(batch, object)
    return getattr(batch, "_make", tuple)(map(from_loaders_batch, batch))


def conform(signature: Any, item: Any) -> Any:
    """A generator's item with the structure, the dtypes and the shapes that `signature` states."""
    if isinstance(signature, dict) and isinstance(item, dict) and signature.keys() == item.keys():
        return {key: conform(part, item[key]) for key, part in signature.items()}
    if isinstance(signature, tuple) and isinstance(item, tuple | list) and len(signature) == len(item):
        return getattr(signature, "_make", tuple)(map(conform, signature, item))
    if signature in (str, bytes):
        if all(isinstance(each, signature) for each in np.array(item, object).flat):
            return usable(np.array(item, object))
    elif not isinstance(signature, dict | tuple):
        given = np.asarray(array_leaf(item))
        sizes = signature.shape
        is_shaped = len(sizes) == given.ndim and all(
            not isinstance(size, int) or size == own for size, own in zip(sizes, given.shape)
        )
        if is_shaped and given.dtype.kind not in "OSU":
            with np.errstate(all="ignore"):
                array = given.astype(signature.dtype.numpy)
            if signature.dtype.is_differentiable or (array == given).all():
                return array
    raise TypeError(f"The generator gave {item!r:.200}, which doesn't fit {signature} in output_signature.")
