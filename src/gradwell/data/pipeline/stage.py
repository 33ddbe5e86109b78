"""The two halves of each step of a pipeline: a stage describes it, and a cursor is one pass over it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradwell.data.pipeline.runs import Run, Turns, mix
from gradwell.data.pipeline.stacking import stack

AUTOTUNE = -1
INFINITE_CARDINALITY = -1
UNKNOWN_CARDINALITY = -2

END: Any = object()  # in place of StopIteration, which a user's function could raise too

State = dict[str, Any]


class Stage:
    inputs: tuple[Stage, ...] = ()
    gives_indices = False  # whether its elements are Python integers, which come in bulk and never fail

    def describe(self) -> str:
        """All that decides which elements come, and nothing that decides only how soon."""
        raise NotImplementedError

    def count(self) -> int:
        """The number of elements, or one of the two special cardinalities."""
        return UNKNOWN_CARDINALITY

    def open(self, run: Run) -> Cursor:
        raise NotImplementedError

    def open_input(self, run: Run, index: int = 0) -> Cursor:
        return self.inputs[index].open(run.of_input(index))

    def take_turn(self) -> Any:
        return 0

    def set_turn(self, turn: Any) -> None:
        """Be as if `take_turn` had just given this."""

    def begin(self, seed: int) -> Turns:
        """Count a new pass, here and upstream."""
        return [self.take_turn(), *(each.begin(mix(seed, index)) for index, each in enumerate(self.inputs))]

    def resume(self, turns: Turns) -> None:
        """Be as if `begin` had just given these, so that later passes follow on from a loaded state."""
        self.set_turn(turns[0])
        for each, own in zip(self.inputs, turns[1:]):
            each.resume(own)

    def steps(self) -> list[str]:
        return [*(step for each in self.inputs for step in each.steps()), self.describe()]


class Cursor:
    """A pass over a stage. After an exception it goes on with the following element."""

    input: Cursor
    saved: tuple[str, ...] = ()  # the attributes that go into `state` as they are

    def next(self) -> Any:
        """The next element, or `END` from then on."""
        raise NotImplementedError

    def many(self, count: int) -> list[Any]:
        """The next elements. Here and below, there are fewer than `count` only at the end."""
        elements: list[Any] = []
        while len(elements) < count and (element := self.next()) is not END:
            elements.append(element)
        return elements

    def batch(self, count: int, least: int) -> Any:
        """The next elements stacked, or `END` if there aren't at least so many."""
        elements = self.many(count)
        return stack(elements) if len(elements) >= least else END

    def skip(self, count: int) -> int:
        """Pass over elements, without computing them if that can be. Gives how many."""
        for done in range(count):
            if self.next() is END:
                return done
        return count

    def state(self) -> State:
        """The place, in values that `gw.save` takes and that share no memory with elements."""
        own = {name: getattr(self, name) for name in self.saved}
        return {**own, "input": self.input.state()} if hasattr(self, "input") else own

    def restore(self, state: State) -> None:
        """Take a cursor that has just been opened to a saved place."""
        for name in self.saved:
            setattr(self, name, state[name])
        if hasattr(self, "input"):
            self.input.restore(state["input"])

    def close(self) -> None:
        if hasattr(self, "input"):
            self.input.close()


def name_of(function: Callable[..., Any]) -> str:
    """Only the name goes into a description: a function's code may be mended between two runs."""
    function = getattr(function, "func", function)  # a `partial`'s
    return getattr(function, "__name__", type(function).__name__)


def require_same_steps(saved: list[str], own: list[str], subject: str) -> None:
    for number, (there, here) in enumerate(zip([*saved, "missing"], [*own, "missing"]), 1):
        if there != here:
            raise ValueError(
                f"{subject} comes from another pipeline. There, step {number} is {there}. Here, it is {here}."
            )
