"""Stages that go element by element: `map`, `filter`, `take_while`, `ignore_errors` and `prefetch`."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gradwell.core.notices import warn
from gradwell.data.pipeline.elements import as_arguments, as_result, with_tensors
from gradwell.data.pipeline.runs import Draws, Run
from gradwell.data.pipeline.stage import AUTOTUNE, END, Cursor, Stage, name_of
from gradwell.data.pipeline.threads import AheadCursor, Task, attempt
from gradwell.runtime.native import get_num_threads

_CALLS_AHEAD_PER_THREAD = 4  # enough to keep the threads busy while the reader stacks a batch
_WORTH_A_THREAD_SECONDS = 200e-6  # a few times what handing a call over costs


def thread_count(parallel_calls: int | None, run: Run) -> int:
    if parallel_calls is None or run.is_in_worker:
        return 0
    if parallel_calls == AUTOTUNE:
        return get_num_threads() if get_num_threads() > 1 else 0
    return parallel_calls


class Map(Stage):
    def __init__(self, input: Stage, function: Callable[..., Any], parallel_calls: int | None) -> None:
        self.inputs, self.function, self.parallel_calls = (input,), function, parallel_calls

    def describe(self) -> str:
        return f"map({name_of(self.function)})"

    def count(self) -> int:
        return self.inputs[0].count()

    def open(self, run: Run) -> Cursor:
        return _MapCursor(self, run)

    def apply(self, element: Any, run: Run, position: int) -> Any:
        return as_result(Draws(run, position).call(self.function, *as_arguments(element)))


class _MapCursor(AheadCursor):
    saved = ("position",)

    def __init__(self, stage: Map, run: Run) -> None:
        super().__init__(stage.open_input(run), thread_count(stage.parallel_calls, run))
        self.stage, self.run, self.position = stage, run, 0
        self.seconds = 2 * _WORTH_A_THREAD_SECONDS  # a moving average over the calls

    def next(self) -> Any:
        if self.threads.count and (
            self.stage.parallel_calls != AUTOTUNE or self.seconds > _WORTH_A_THREAD_SECONDS
        ):
            self._read_ahead()
        if self.ahead:
            return self.ahead.popleft().result()
        if (element := self.input.next()) is END:
            return END
        self.position += 1
        return (self._timed if self.threads.count else self.stage.apply)(element, self.run, self.position)

    def _timed(self, element: Any, run: Run, position: int) -> Any:
        start = time.perf_counter()
        result = self.stage.apply(element, run, position)
        self.seconds += (time.perf_counter() - start - self.seconds) / 8
        return result

    def _read_ahead(self) -> None:
        while len(self.ahead) < _CALLS_AHEAD_PER_THREAD * self.threads.count:
            element, error = attempt(self.input.next)
            if error is not None:  # it waits behind the elements that came before it
                self.ahead.append(Task.finished(error=error))
                return
            if element is END:
                return
            self.position += 1
            self.ahead.append(self.threads.submit(self._timed, element, self.run, self.position))

    def skip_unread(self, count: int) -> int:
        done = self.input.skip(count)
        self.position += done
        return done

    def close(self) -> None:
        self.threads.stop()
        super().close()


class Filter(Stage):
    """With `stops`, the first element that fails the test is the end."""

    def __init__(self, input: Stage, predicate: Callable[..., Any], stops: bool) -> None:
        self.inputs, self.predicate, self.stops = (input,), predicate, stops

    def describe(self) -> str:
        return f"{'take_while' if self.stops else 'filter'}({name_of(self.predicate)})"

    def open(self, run: Run) -> Cursor:
        return _FilterCursor(self, run)


class _FilterCursor(Cursor):
    saved = ("position", "has_ended")

    def __init__(self, stage: Filter, run: Run) -> None:
        self.stage, self.run, self.input = stage, run, stage.open_input(run)
        self.position, self.has_ended = 0, False

    def next(self) -> Any:
        while not self.has_ended and (element := self.input.next()) is not END:
            element = with_tensors(element)
            self.position += 1
            verdict = Draws(self.run, self.position).call(self.stage.predicate, *as_arguments(element))
            if verdict is None or isinstance(verdict, tuple | list):
                raise TypeError(f"The function of {self.stage.describe()} must return one truth value.")
            if verdict:
                return element
            self.has_ended = self.stage.stops
        return END


class IgnoreErrors(Stage):
    def __init__(self, input: Stage, warns: bool) -> None:
        self.inputs, self.warns = (input,), warns

    def describe(self) -> str:
        return "ignore_errors()"

    def open(self, run: Run) -> Cursor:
        return _IgnoringCursor(self.open_input(run), self.warns)


class _IgnoringCursor(Cursor):
    def __init__(self, input: Cursor, warns: bool) -> None:
        self.input, self.warns = input, warns

    def next(self) -> Any:
        while True:
            try:
                return self.input.next()
            except Exception as error:
                if self.warns:
                    warn(f"ignore_errors passed over a {type(error).__name__}: {error}")


class Prefetch(Stage):
    def __init__(self, input: Stage, depth: int) -> None:
        self.inputs, self.depth = (input,), depth

    def describe(self) -> str:
        return "prefetch()"

    def count(self) -> int:
        return self.inputs[0].count()

    def open(self, run: Run) -> Cursor:
        return PrefetchCursor(self.open_input(run), 0 if run.is_in_worker else self.depth, nullcontext())


class PrefetchCursor(AheadCursor):
    """One thread reads the input, inside `permit`. Nothing else touches it while that has a task."""

    def __init__(self, input: Cursor, depth: int, permit: AbstractContextManager[Any]) -> None:
        super().__init__(input, 1)
        self.depth, self.permit = depth, permit

    def _read(self) -> Any:
        with self.permit:
            return self.input.next()

    def read_ahead(self, depth: int) -> None:
        while len(self.ahead) < depth:
            self.ahead.append(self.threads.submit(self._read))

    def next(self) -> Any:
        if self.depth:
            self.read_ahead(self.depth + 1)
        return self.ahead.popleft().result() if self.ahead else self.input.next()

    def close(self) -> None:
        self.threads.stop(self.input.close)
