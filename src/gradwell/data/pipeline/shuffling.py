"""`shuffle`. The order depends on the seed, the buffer's size and the length, and never on the elements.

So two datasets of one length that are shuffled alike stay in step. Only PCG64's raw output is used, since
that is the part of NumPy's random numbers that its releases keep the same.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gradwell.data.pipeline.packing import pack, unpack
from gradwell.data.pipeline.runs import Run, fresh_seed, mix
from gradwell.data.pipeline.stage import END, Cursor, Stage, State


class Shuffle(Stage):
    def __init__(self, input: Stage, size: int, seed: int | None, reshuffles: bool) -> None:
        self.inputs, self.gives_indices = (input,), input.gives_indices
        self.size, self.seed, self.reshuffles = size, seed, reshuffles
        # If it reshuffles, the number of passes so far. If not, the seed of its one order.
        self.turn = 0 if reshuffles else fresh_seed() if seed is None else seed

    def describe(self) -> str:
        return f"shuffle({self.size}, seed={self.seed}, reshuffle_each_iteration={self.reshuffles})"

    def count(self) -> int:
        return self.inputs[0].count()

    def take_turn(self) -> int:
        turn = self.turn
        self.set_turn(turn)
        return turn

    def set_turn(self, turn: int) -> None:
        self.turn = turn + self.reshuffles

    def open(self, run: Run) -> Cursor:
        if not self.reshuffles:
            seed = mix(run.turn if run.turns else self.turn)
        else:
            seed = run.seed if self.seed is None else mix(self.seed, run.turn, *run.rounds)
        return _ShuffleCursor(self, self.open_input(run), seed)


class _ShuffleCursor(Cursor):
    """Each new element displaces one of a full buffer. At the end, the buffer is shuffled and emptied."""

    saved = ("seed", "draws", "is_emptying")

    def __init__(self, stage: Shuffle, input: Cursor, seed: int) -> None:
        self.stage, self.input = stage, input
        self.seed, self.draws, self.is_emptying = seed, 0, False
        self.bits = np.random.PCG64(seed)
        self.buffer: list[Any] = []

    def _start_emptying(self) -> None:
        order = self.bits.random_raw(len(self.buffer)).argsort()
        self.buffer, self.is_emptying = [self.buffer[place] for place in order.tolist()], True

    def next(self) -> Any:
        size = self.stage.size
        if self.stage.gives_indices and not self.is_emptying and not self.buffer:
            self.buffer = self.input.many(size)
        while not self.is_emptying:
            if (element := self.input.next()) is END:
                self._start_emptying()
            elif len(self.buffer) < size:
                self.buffer.append(element)
            else:
                place = self.bits.random_raw() % size
                self.draws += 1
                element, self.buffer[place] = self.buffer[place], element
                return element
        return self.buffer.pop() if self.buffer else END

    def many(self, count: int) -> list[Any]:
        if not self.stage.gives_indices:
            return super().many(count)
        indices = []
        if not self.is_emptying:
            buffer = self.buffer = self.buffer or self.input.many(self.stage.size)
            indices = self.input.many(count)
            self.draws += len(indices)
            for turn, place in enumerate((self.bits.random_raw(len(indices)) % self.stage.size).tolist()):
                indices[turn], buffer[place] = buffer[place], indices[turn]
            if len(indices) < count:
                self._start_emptying()
        if wanted := count - len(indices):
            indices += reversed(self.buffer[-wanted:])
            del self.buffer[-wanted:]
        return indices

    def state(self) -> State:
        return {**super().state(), "buffer": pack(self.buffer)}

    def restore(self, state: State) -> None:
        super().restore(state)
        self.buffer = unpack(state["buffer"])
        self.bits = np.random.PCG64(self.seed).advance(self.draws)
