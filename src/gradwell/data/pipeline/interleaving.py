"""`interleave` and `flat_map`: a dataset for each element, and several of them read in turn."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from gradwell.data.pipeline.elements import as_arguments, copied
from gradwell.data.pipeline.mapping import PrefetchCursor, thread_count
from gradwell.data.pipeline.packing import pack, unpack
from gradwell.data.pipeline.runs import Draws, Run
from gradwell.data.pipeline.stage import END, Cursor, Stage, State, name_of, require_same_steps
from gradwell.data.pipeline.threads import attempt, restored_error, saved_error


class Interleave(Stage):
    def __init__(
        self, input: Stage, function: Callable[..., Any], cycle: int, block: int, parallel_calls: int | None
    ) -> None:
        self.inputs, self.function = (input,), function
        self.cycle, self.block, self.parallel_calls = cycle, block, parallel_calls
        self.passes = 0  # the inner datasets are new each time, and so can't count their own

    def describe(self) -> str:
        return f"interleave({name_of(self.function)}, cycle_length={self.cycle}, block_length={self.block})"

    def take_turn(self) -> int:
        self.passes += 1
        return self.passes - 1

    def set_turn(self, turn: int) -> None:
        self.passes = turn + 1

    def open(self, run: Run) -> Cursor:
        return _InterleaveCursor(self, run)


@dataclass
class _Inner:
    """An open dataset, and what makes it again when a state is loaded."""

    element: Any
    position: int
    stage: Stage
    cursor: PrefetchCursor


class _InterleaveCursor(Cursor):
    """With threads, a dataset is opened and read ahead as soon as a slot is free, and waits for its turn."""

    saved = ("position", "slot", "given", "has_ended")

    def __init__(self, stage: Interleave, run: Run) -> None:
        self.stage, self.run, self.input = stage, run, stage.open_input(run)
        self.position = self.slot = self.given = 0  # `given` counts within a block
        self.has_ended = False  # whether the input has
        self.slots: dict[int, _Inner] = {}
        self.waiting: deque[_Inner | Exception] = deque()
        threads = thread_count(stage.parallel_calls, run)
        self.depth = 2 * stage.block if threads else 0
        self.permit = threading.Semaphore(threads) if threads else nullcontext()

    def _open(self, element: Any, position: int) -> _Inner:
        dataset = Draws(self.run, position).call(self.stage.function, *as_arguments(copied(element)))
        if not isinstance(stage := getattr(dataset, "_stage", None), Stage):
            raise TypeError(
                f"The function of interleave or flat_map must return a Dataset, not {type(dataset).__name__}."
            )
        run = replace(
            self.run.in_round(position), turns=None, rounds=(*self.run.rounds, self.run.turn, position)
        )
        return _Inner(element, position, stage, PrefetchCursor(stage.open(run), self.depth, self.permit))

    def _read_input(self) -> None:
        if (element := self.input.next()) is END:
            self.has_ended = True
            return
        self.position += 1
        self.waiting.append(inner := self._open(element, self.position))
        inner.cursor.read_ahead(self.depth)

    def _open_next(self) -> None:
        if (error := attempt(self._read_input)[1]) is not None:
            self.waiting.append(error)

    def _next_slot(self) -> None:
        self.slot, self.given = (self.slot + 1) % self.stage.cycle, 0

    def next(self) -> Any:
        while self.slots or self.waiting or not self.has_ended:
            while (
                self.depth and not self.has_ended and len(self.slots) + len(self.waiting) < self.stage.cycle
            ):
                self._open_next()
            if inner := self.slots.get(self.slot):
                if (element := inner.cursor.next()) is not END:
                    self.given += 1
                    if self.given == self.stage.block:
                        self._next_slot()
                    return element
                self.slots.pop(self.slot).cursor.close()
                self._next_slot()
            elif self.waiting:
                if isinstance(opened := self.waiting.popleft(), Exception):
                    raise opened
                self.slots[self.slot] = opened
            elif not self.has_ended:
                self._open_next()
            else:
                self._next_slot()
        return END

    @staticmethod
    def _state_of(inner: _Inner | Exception) -> State:
        if isinstance(inner, Exception):
            return {"error": saved_error(inner)}
        made_from = {"element": pack([inner.element]), "position": inner.position}
        return {**made_from, "steps": inner.stage.steps(), "cursor": inner.cursor.state()}

    def _restored(self, state: State) -> _Inner:
        inner = self._open(unpack(state["element"])[0], state["position"])
        require_same_steps(state["steps"], inner.stage.steps(), "In `interleave`, the state")
        inner.cursor.restore(state["cursor"])
        return inner

    def state(self) -> State:
        slots = {slot: self._state_of(inner) for slot, inner in self.slots.items()}
        return {**super().state(), "slots": slots, "waiting": list(map(self._state_of, self.waiting))}

    def restore(self, state: State) -> None:
        super().restore(state)
        for slot, each in state["slots"].items():
            self.slots[slot] = self._restored(each)
        for each in state["waiting"]:
            self.waiting.append(restored_error(*each["error"]) if "error" in each else self._restored(each))

    def close(self) -> None:
        cursors = [each.cursor for each in (*self.slots.values(), *self.waiting) if isinstance(each, _Inner)]
        for cursor in cursors:  # all first, or one that is stopped would hand its permit to the next
            cursor.threads.is_stopped = True
        for cursor in cursors:
            cursor.close()
        super().close()
