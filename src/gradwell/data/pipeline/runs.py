"""One pass over a pipeline, and the random numbers in it.

All that is random follows from a `Run` and an element's position, and none of it from timing. So the elements
are the same with any number of threads or worker processes, and after a saved state is loaded.
"""

from __future__ import annotations

import hashlib
import random
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradwell.core.modes import modes
from gradwell.data.worker import hiding_worker_info
from gradwell.ops.generators import Generator, seeded_generator, take_ticket

# What a stage must remember from pass to pass, such as how often it has shuffled, and then its inputs' turns.
Turns = list[Any]


def mix(*numbers: int) -> int:
    """A seed of 63 bits that depends on all of these."""
    digest = hashlib.blake2b(",".join(map(str, numbers)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def fresh_seed() -> int:
    """One draw of the default generator."""
    return mix(*take_ticket(None).tolist())


@dataclass(frozen=True)
class Run:
    """What a cursor is opened with."""

    seed: int  # differs for each stage, and for each time that it is opened
    turns: Turns | None  # None in a dataset that a function returned
    rounds: tuple[int, ...] = ()  # how far each `repeat` and `interleave` around this stage has come
    is_in_worker: bool = False  # of a DataLoader, which leaves no cores for threads

    @property
    def turn(self) -> Any:
        return self.turns[0] if self.turns else 0

    def of_input(self, index: int = 0) -> Run:
        return Run(
            mix(self.seed, index), self.turns and self.turns[1 + index], self.rounds, self.is_in_worker
        )

    def in_round(self, *numbers: int) -> Run:
        return replace(self, seed=mix(self.seed, *numbers, -1), rounds=(*self.rounds, *numbers))


class Draws:
    """Calls users' code without gradients, and with a default generator that belongs to one position."""

    __slots__ = ("_generator", "_position", "_run", "_states")

    def __init__(self, run: Run, position: int) -> None:
        self._run, self._position = run, position
        self._generator: Generator | None = None
        self._states: Any = None

    @property
    def generator(self) -> Generator:
        if self._generator is None:
            self._generator = seeded_generator(mix(self._run.seed, self._position, -2))
        return self._generator

    def call(self, function: Callable[..., Any], *arguments: Any, continues: bool = False) -> Any:
        """With `continues`, the next call takes up the streams where this one leaves them."""
        outer = modes.draws, modes.grad_enabled
        modes.draws, modes.grad_enabled = self, False
        try:
            if self._run.is_in_worker:
                return self._call_in_worker(function, arguments, continues)
            return function(*arguments)
        finally:
            modes.draws, modes.grad_enabled = outer

    def _call_in_worker(self, function: Callable[..., Any], arguments: Any, continues: bool) -> Any:
        """Workers deal out one sequence, so each must see the same, whichever generator the code uses."""
        if self._states is None:
            random.seed(mix(self._run.seed, self._position, -3))
            np.random.seed(divmod(mix(self._run.seed, self._position, -4), 2**32))
        else:
            random.setstate(self._states[0])
            np.random.set_state(self._states[1])
        with hiding_worker_info():
            result = function(*arguments)
        if continues:
            self._states = random.getstate(), np.random.get_state()
        return result
