"""Traces a loop's body into a loop node: finds what it changes, and carries that.

`graph/loops.py` needs the variables by name, and a Python body can change any that it reaches. So the loop is
rehearsed until no more changes turn up. Each place that changes is then carried, or is a temporary that
nobody reads afterwards, or is a list that becomes a `GrownList`. `record` traces it once more, for good.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from gradwell.core.tensor import Tensor
from gradwell.graph import control
from gradwell.graph.control import ABSENT
from gradwell.graph.errors import refusal, users_place
from gradwell.graph.rewriting.branches import RESULT, exit_values, slot_values
from gradwell.graph.rewriting.exits import WAYS, Exit, landings
from gradwell.graph.rewriting.frames import Frame, TracedBlock
from gradwell.graph.rewriting.python_state import UNSET, Holder, Slot
from gradwell.graph.rewriting.raising import attempt
from gradwell.graph.rewriting.scopes import Names
from gradwell.graph.rewriting.sequences import GrownList

_POSITION = "<position>"
_PREALLOCATE = "Make a tensor with room for the most items before the loop, and write `out[i] = item`."


class GraphLoop:
    """Runs `iteration(position)` while it ends in "next", and no more than `count` times if that is given.

    Making one rehearses the loop and records nothing, so a caller can still unroll a body that is refused.
    """

    def __init__(
        self, frame: Frame, start: Exit, iteration: Callable[[Any], Exit], live: Names, count: Any = None
    ) -> None:
        self.frame, self.iteration, self.live, self.count = frame, iteration, live, count
        self.before = frame.snapshot()
        self.start = TracedBlock(frame, self.before, start, live)
        self.carried: list[Slot] = []
        self.temporaries: set[Slot] = set()
        self.grown: list[tuple[GrownList, int, int]] = []  # with its first length, and items an iteration
        self.outcomes: list[TracedBlock] = []
        original = self.before
        try:
            while self._rehearse():
                pass
        except Exception:
            original.restore()  # the caller's lists, in place of those that were to grow
            raise

    def record(self) -> Exit:
        """Add the loop to the graph. It ends in "next" only by reaching its count."""
        place = users_place()
        for name in [self.before.name(slot) for slot in self.carried if self.start[slot] is UNSET]:
            problem = f"`{name}` has no value, since this loop didn't run."
            control.require(self._runs(), partial(refusal, problem, "Give it one before the loop.", place))
        values = self._trace()
        self._enter(values)
        for slot in self.temporaries:
            self.frame.drop(self.before.name(slot))
        for slot in self.carried:
            name = self.before.name(slot)
            self.frame.note_copy(name, values[name], [self.before[slot]], self.live)
        exits = [each.exit for each in (self.start, *self.outcomes)]
        flags = {way: values[f"<{way}>"] for way in WAYS if any(way in each.flags for each in exits)}
        exit = Exit(flags, values[RESULT], landings(*exits))
        return exit.without("next") if self.count is None else exit

    def _runs(self, going: Any = None, position: Any = 0) -> Any:
        going = self.start.exit.flags["next"] if going is None else going
        if self.count is None or going is False:
            return going
        return position < self.count if going is True else going & (position < self.count)

    def _trace(self) -> dict[str, Any]:
        self.outcomes = []
        values = exit_values(self.start) | slot_values(self.start, self.carried) | {_POSITION: 0}
        return control.loop(self._runs(), values, self._body)

    def _enter(self, values: dict[str, Any]) -> None:
        carried = {slot: values[self.before.name(slot)] for slot in self.carried}
        known = {slot: value for slot, value in carried.items() if value is not ABSENT}
        unset = [slot for slot in (*self.temporaries, *carried) if self.frame.variable(slot)]
        self.before.restore(dict.fromkeys(unset, UNSET) | known)

    def _body(self, values: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        self._enter(values)
        position = values[_POSITION]
        for grown, first, each in self.grown:
            grown.filled = first + position * each
        versions = {name: value._version for name, value in values.items() if isinstance(value, Tensor)}
        exit = attempt(partial(self.iteration, position))
        appended = self._store_appended() if exit.flags else []
        self.outcomes.append(outcome := TracedBlock(self.frame, self.before, exit, self.live))
        results = exit_values(outcome) | slot_values(outcome, self.carried) | {_POSITION: position + 1}
        for name, version in versions.items():
            if values[name]._version != version and _shares_memory(results[name], appended):
                raise refusal(
                    f"`{name}` is appended to a list and then changed in place, which changes the list too.",
                    f"Append `{name}.clone()`, or compute a new tensor each time.",
                )
        return self._runs(exit.flags.get("next", False), position + 1), results

    def _store_appended(self) -> list[Tensor]:
        appended = []
        for grown, _, each in self.grown:
            if len(grown.tail) != each:
                raise refusal("this loop appends more items in some iterations than in others.", _PREALLOCATE)
            appended += grown.tail
            grown.store_tail()
        return appended

    def _rehearse(self) -> bool:
        """Trace the loop to see what it changes. If that is news, it may change more the next time."""
        try:
            control.rehearse(self._trace)
        finally:
            self.before.restore()
        known = len(self.carried)
        for outcome in self.outcomes:
            if self._grow_lists(outcome):
                return True
            for slot in outcome.changes:
                self._classify(slot, outcome)
        return len(self.carried) > known

    def _classify(self, slot: Slot, outcome: TracedBlock) -> None:
        first, last, variable = self.start[slot], outcome[slot], self.frame.variable(slot)
        if last is UNSET or (first is UNSET and not variable):
            if not variable or slot in self.carried:
                raise refusal(
                    f"`{self.before.name(slot)}` exists in only some iterations of this graph loop.",
                    "Give it a value before the loop, and don't remove it.",
                )
            self.temporaries.add(slot)
        elif slot not in self.carried:
            unread = first is ABSENT and last is ABSENT
            if unread or (first is UNSET and variable not in self.start.needs | outcome.needs):
                self.temporaries.update([slot] if variable else [])
            else:
                self.temporaries.discard(slot)
                self.carried.append(slot)

    def _grow_lists(self, outcome: TracedBlock) -> bool:
        """Put a `GrownList` in the place of each list that the body appends to."""
        additions: dict[int, list[Any]] = {}
        for slot, value in outcome.changes.items():
            if type(self.before.holders[slot.holder].target) is list and self.before[slot] is UNSET:
                additions.setdefault(slot.holder, []).append(value)
        if not additions:
            return False
        grown = {key: self._grown(self.before.holders[key], items) for key, items in additions.items()}
        self.before.restore({
            Slot(identity, key): grown[id(value)]
            for identity, holder in self.before.holders.items()
            for key, value in holder.contents.items()
            if id(value) in grown
        })  # fmt: skip
        for identity in grown.keys() & self.frame.reach(self.frame.cells):
            raise refusal(
                f"this graph loop appends to `{self.before.holders[identity].path}`, a list that a caller "
                "or a tuple also holds.",
                "Append to a list that is made in this function, and return it.",
            )
        self.before = self.frame.snapshot()
        self.start = TracedBlock(self.frame, self.before, self.start.exit, self.live)
        self.carried, self.temporaries = [], set()
        return True

    def _grown(self, holder: Holder, items: list[Any]) -> GrownList:
        jumps = any(set(each.exit.flags) - {"next"} for each in (self.start, *self.outcomes))
        if self.count is None or control.is_dynamic(self.count) or jumps:
            raise refusal(f"a tensor's value decides how long the list `{holder.path}` gets.", _PREALLOCATE)
        if not isinstance(items[0], Tensor) or any(map(control.is_dynamic, items[0].shape)):
            raise refusal(
                f"`{holder.path}` grows in a graph loop, so its items must be tensors of one shape.",
                "Use a list for each tensor, and pad those whose size varies.",
            )
        grown = GrownList.with_room(holder.target, self.count * len(items), items[0])
        self.grown.append((grown, len(holder.target), len(items)))
        return grown


def _shares_memory(value: Any, tensors: list[Tensor]) -> bool:
    return isinstance(value, Tensor) and any(each._storage is value._storage for each in tensors)
