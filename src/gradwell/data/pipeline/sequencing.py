"""Stages that choose elements by position, or put datasets together, and never look inside an element."""

from __future__ import annotations

from typing import Any

from gradwell.core.trees import outline
from gradwell.data.pipeline.elements import leaves, map_leaves
from gradwell.data.pipeline.runs import Run
from gradwell.data.pipeline.stage import END, INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Cursor, Stage, State


class Slice(Stage):
    """`take`, `skip` and `shard`: every `step`th element from `start`, and at most `limit` of them."""

    def __init__(self, input: Stage, start: int = 0, step: int = 1, limit: int | None = None) -> None:
        self.inputs, self.gives_indices = (input,), input.gives_indices
        self.start, self.step, self.limit = start, step, limit

    def describe(self) -> str:
        if self.step > 1:
            return f"shard({self.step}, {self.start})"
        return f"skip({self.start})" if self.limit is None else f"take({self.limit})"

    def count(self) -> int:
        count = self.inputs[0].count()
        if count == INFINITE_CARDINALITY and self.limit is not None:
            return self.limit
        return count if count < 0 else len(range(self.start, count, self.step)[: self.limit])

    def open(self, run: Run) -> Cursor:
        return _SliceCursor(self, self.open_input(run))


class _SliceCursor(Cursor):
    """An element that raises keeps its position, so shards stay apart whichever of them meets it."""

    saved = ("to_skip", "given")

    def __init__(self, stage: Slice, input: Cursor) -> None:
        self.stage, self.input = stage, input
        self.to_skip, self.given = stage.start, 0

    def _advance(self, count: int) -> int:
        """Go to the next wanted element, and count up to so many as given."""
        if self.stage.limit is not None:
            count = min(count, self.stage.limit - self.given)
        while count and self.to_skip:
            stride = self.to_skip if self.stage.gives_indices else 1
            self.to_skip -= stride
            if self.input.skip(stride) < stride:
                self.to_skip = 0
        if count:
            self.given += count
            self.to_skip = self.stage.step - 1
        return count

    def next(self) -> Any:
        return self.input.next() if self._advance(1) else END

    def many(self, count: int) -> list[Any]:
        if not self.stage.gives_indices:
            return super().many(count)
        count, step = self._advance(count), self.stage.step
        return self.input.many((count - 1) * step + 1)[::step] if count else []

    def skip(self, count: int) -> int:
        count, step = self._advance(count), self.stage.step
        return count and -(-self.input.skip((count - 1) * step + 1) // step)


class _SeriesCursor(Cursor):
    """One cursor after another."""

    saved = ("round", "has_given", "has_ended")

    def __init__(self, stage: Series, run: Run) -> None:
        self.stage, self.run = stage, run
        self.round, self.has_given, self.has_ended = 0, False, False
        self.input = stage.open_round(run, 0)

    def _move_on(self, has_given: bool) -> None:
        if self.stage.is_last(self.round, has_given):
            self.has_ended = True
            return
        self.input.close()
        self.round, self.has_given = self.round + 1, False
        self.input = self.stage.open_round(self.run, self.round)

    def _note(self, got: int, wanted: int) -> None:
        self.has_given = self.has_given or got > 0
        if got < wanted:
            self._move_on(self.has_given)

    def next(self) -> Any:
        while not self.has_ended:
            element = self.input.next()
            self._note(element is not END, 1)
            if element is not END:
                return element
        return END

    def many(self, count: int) -> list[Any]:
        if not self.stage.gives_indices:
            return super().many(count)
        elements: list[Any] = []
        while not self.has_ended and (wanted := count - len(elements)):
            elements += (more := self.input.many(wanted))
            self._note(len(more), wanted)
        return elements

    def skip(self, count: int) -> int:
        done = 0
        while not self.has_ended and (wanted := count - done):
            done += (more := self.input.skip(wanted))
            self._note(more, wanted)
        return done

    def restore(self, state: State) -> None:
        self.input.close()
        self.input = self.stage.open_round(self.run, state["round"])
        super().restore(state)


class Series(Stage):
    def open_round(self, run: Run, number: int) -> Cursor:
        raise NotImplementedError

    def is_last(self, number: int, has_given: bool) -> bool:
        raise NotImplementedError

    def open(self, run: Run) -> Cursor:
        return _SeriesCursor(self, run)


class Repeat(Series):
    """`times` is at least 1, or None for ever."""

    def __init__(self, input: Stage, times: int | None) -> None:
        self.inputs, self.gives_indices, self.times = (input,), input.gives_indices, times

    def describe(self) -> str:
        return f"repeat({self.times})"

    def count(self) -> int:
        count = self.inputs[0].count()
        if self.times is None:
            return count and INFINITE_CARDINALITY
        return count if count < 0 else count * self.times

    def open_round(self, run: Run, number: int) -> Cursor:
        return self.open_input(run.in_round(number))

    def is_last(self, number: int, has_given: bool) -> bool:
        return not has_given if self.times is None else number + 1 == self.times


class Concatenate(Series):
    def __init__(self, *inputs: Stage) -> None:
        self.inputs = inputs

    def describe(self) -> str:
        return f"concatenate({len(self.inputs)} datasets)"

    def count(self) -> int:
        counts = [each.count() for each in self.inputs]
        return max((count for count in counts if count < 0), default=sum(counts))

    def open_round(self, run: Run, number: int) -> Cursor:
        return self.open_input(run, number)

    def is_last(self, number: int, has_given: bool) -> bool:
        return number + 1 == len(self.inputs)


class Zip(Stage):
    def __init__(self, nest: Any) -> None:
        self.nest, self.inputs = nest, tuple(leaves(nest))

    def describe(self) -> str:
        return f"zip({outline(self.nest)})"

    def count(self) -> int:
        counts = [each.count() for each in self.inputs]
        if UNKNOWN_CARDINALITY in counts:
            return UNKNOWN_CARDINALITY
        return min((count for count in counts if count >= 0), default=INFINITE_CARDINALITY)

    def open(self, run: Run) -> Cursor:
        return _ZipCursor(self.nest, [self.open_input(run, index) for index in range(len(self.inputs))])


class _ZipCursor(Cursor):
    def __init__(self, nest: Any, inputs: list[Cursor]) -> None:
        self.nest, self.inputs, self.has_ended = nest, inputs, False

    def next(self) -> Any:
        parts, errors = [], []
        for each in self.inputs:  # all move on even if one raises, or they would be out of step
            try:
                parts.append(END if self.has_ended else each.next())
                self.has_ended = parts[-1] is END
            except Exception as error:
                errors.append(error)
        if self.has_ended:
            return END
        if errors:
            raise errors.pop(0)
        remaining = iter(parts)
        return map_leaves(lambda _: next(remaining), self.nest)

    def skip(self, count: int) -> int:
        done = 0 if self.has_ended else count
        for each in self.inputs:
            done = each.skip(done)
        self.has_ended = self.has_ended or done < count
        return done

    def state(self) -> State:
        return {"has_ended": self.has_ended, "inputs": [each.state() for each in self.inputs]}

    def restore(self, state: State) -> None:
        self.has_ended = state["has_ended"]
        for each, own in zip(self.inputs, state["inputs"], strict=True):
            each.restore(own)

    def close(self) -> None:
        for each in self.inputs:
            each.close()
