"""`if`, and the statements that follow a jump which a tensor decides on."""

from __future__ import annotations

from functools import partial
from typing import Any

from gradwell.graph import control
from gradwell.graph.control import ABSENT
from gradwell.graph.errors import refusal
from gradwell.graph.rewriting.exits import ONWARD, WAYS, Block, Exit, Way, landings
from gradwell.graph.rewriting.frames import Frame, TracedBlock
from gradwell.graph.rewriting.python_state import UNSET, PythonState, Slot
from gradwell.graph.rewriting.raising import attempt
from gradwell.graph.rewriting.scopes import Names

RESULT = "the result"
_LATE = "what only the second side changed"


def choose(frame: Frame, condition: Any, then: Block, otherwise: Block, live: Names) -> Block:
    """What to call for an `if`. The caller calls it, so that Python's own branches add no frames of ours."""
    if type(condition) is bool:
        return then if condition else otherwise
    return partial(join, frame, condition, then, otherwise, live)


def proceed(frame: Frame, exit: Exit | None, rest: Block, live: Names, way: Way = "next") -> Block:
    """What to call to run `rest` only where a block has ended in one way."""
    ended = exit or ONWARD
    return choose(frame, ended.flags.get(way, False), rest, lambda: ended.without(way), live)


def settled(exit: Exit | None) -> Exit | None:
    """The jump that a block certainly made, if any. It decides whether Python runs part of a `try`."""
    if exit is None or exit.flags.get("next") is True:
        return None
    if "next" in exit.flags:
        raise refusal(
            "a tensor's value decides whether to jump out of a `finally`, or past the `else` of a `try`.",
            "Set a flag there, and jump after the `try` statement.",
        )
    return exit


def check(failed: Any, fail: Block) -> None:
    """`if failed: raise ...`, which needs no branch."""
    if failed is True:
        fail()
    elif failed is not False:
        attempt(fail, unless=~failed)


def exit_values(outcome: TracedBlock) -> dict[str, Any]:
    """An exit, as values for a branch to join or a loop to carry."""
    flags = outcome.exit.flags
    return {RESULT: outcome.result} | {f"<{way}>": flags.get(way, False) if flags else ABSENT for way in WAYS}


def slot_values(outcome: TracedBlock, slots: list[Slot]) -> dict[str, Any]:
    return {outcome.before.name(slot): ABSENT if outcome[slot] is UNSET else outcome[slot] for slot in slots}


def join(frame: Frame, condition: Any, then: Block, otherwise: Block, live: Names) -> Exit:
    """Trace both sides from the same state, and leave the state that either would."""
    before = frame.snapshot()
    sides: list[TracedBlock] = []

    def trace(block: Block) -> dict[str, Any]:
        before.restore()
        sides.append(side := TracedBlock(frame, before, attempt(block), live))
        late = slot_values(side, [slot for slot in side.changes if slot not in sides[0].changes])
        return exit_values(side) | slot_values(side, list(sides[0].changes)) | {_LATE: late or ABSENT}

    joined = control.branch(condition, partial(trace, then), partial(trace, otherwise))
    first, second = sides
    if not first.exit.flags and not second.exit.flags:
        raise second.exit.value
    before.restore()

    # The first side couldn't know what the second would change, so a second branch supplies the old values.
    if (late := joined.pop(_LATE)) is not ABSENT:
        old = slot_values(first, [slot for slot in second.changes if slot not in first.changes])
        old = {name: value for name, value in old.items() if value is not ABSENT and late[name] is not ABSENT}
        joined |= late
        if old:
            joined |= control.branch(condition, lambda: old, lambda: {name: late[name] for name in old})

    slots = {slot: (first[slot], second[slot]) for slot in first.changes | second.changes}
    merged = {slot: _merge(frame, before, slot, values, joined) for slot, values in slots.items()}
    before.restore({slot: value for slot, value in merged.items() if value is not ABSENT})
    for slot, values in slots.items():
        if not any(value is ABSENT for value in values):
            frame.note_copy(before.name(slot), merged[slot], values, first.needs | second.needs)

    ends = exit_values(first), exit_values(second)
    ending = {name: _pick(before, ends[0][name], ends[1][name], joined[name]) for name in ends[0]}
    frame.note_copy(RESULT, ending[RESULT], (first.result, second.result), first.needs | second.needs)
    return Exit({way: ending[f"<{way}>"] for way in WAYS}, ending[RESULT], landings(first.exit, second.exit))


def _merge(
    frame: Frame, before: PythonState, slot: Slot, values: tuple[Any, Any], joined: dict[str, Any]
) -> Any:
    """A slot's value after a branch, or ABSENT to leave it as it was."""
    needed = [value for value in values if value is not ABSENT]
    if needed and not any(value is UNSET for value in needed):
        return _pick(before, *values, joined[before.name(slot)])
    if needed and all(value is UNSET for value in needed):
        return UNSET
    if variable := frame.variable(slot):
        frame.drop(variable)
        return UNSET
    if needed:
        raise refusal(
            f"a tensor's value decides whether `{before.name(slot)}` exists.",
            "Add it on both sides of the branch, or write into a tensor that is made beforehand.",
        )
    return ABSENT


def _pick(before: PythonState, first: Any, second: Any, joined: Any) -> Any:
    """Keep the very object where there is only one, so that other names for it stay so."""
    only = second if first is ABSENT else first if second is ABSENT else UNSET
    if first is second:
        return first
    return only if type(only) is bool or id(only) in before.holders else joined
