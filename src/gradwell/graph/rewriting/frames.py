"""One call of a rewritten function: its variables, and what a traced block did to them."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterable
from itertools import chain
from types import FunctionType, TracebackType
from typing import Any, Self

from gradwell.graph.control import ABSENT
from gradwell.graph.errors import Place, refusal, users_place
from gradwell.graph.rewriting import raising
from gradwell.graph.rewriting.exits import Exit
from gradwell.graph.rewriting.python_state import (
    Cell,
    GlobalCell,
    PythonState,
    Slot,
    contents,
    differences,
    reachable,
    store,
)
from gradwell.graph.rewriting.scopes import Names


def cell_read_by(reader: FunctionType) -> Cell:
    """The variable that `lambda: variable` reads."""
    if reader.__closure__:
        return reader.__closure__[0]
    return GlobalCell(reader.__globals__, reader.__code__.co_names[0])


class Frame:
    """The context manager around the body of a rewritten function."""

    def __init__(self, cells: dict[str, Cell], own: Names, shared: Names) -> None:
        self.cells = cells
        self.own = own  # the function's local variables
        self.shared = shared  # those that other functions can read at any time
        # The arguments, and all else that the caller may also hold.
        self.given = tuple(value for cell in cells.values() for value in (contents(cell) or {}).values())
        self.fatal: BaseException | None = None  # an error that the user's code mustn't swallow
        self._variables = {id(cell): name for name, cell in cells.items()}
        self._dropped: dict[str, Place | None] = {}
        self._copied: list[tuple[str, Any, Any, Place | None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        self.explain(error)
        if error is None:
            self.raise_swallowed()
            self._check_copies()

    def assign(self, name: str, value: Any) -> Any:
        """`name := value`, which can't be written inside a lambda."""
        store(self.cells[name], None, value)
        return value

    def variable(self, slot: Slot) -> str | None:
        return self._variables.get(slot.holder)

    def snapshot(self) -> PythonState:
        return PythonState({**self.cells, "an argument": self.given})

    def reach(self, names: Iterable[str], *others: Any) -> set[int]:
        """The identities of all that the caller, other functions or these variables can get at."""
        cells = [self.cells[name] for name in self.shared.union(names) if name in self.cells]
        return {id(value) for _, value, _ in reachable({"": (*cells, *self.given, *others)})}

    def drop(self, name: str) -> None:
        """Note that a branch or loop left a variable with no value that holds on every path."""
        self._dropped[name] = users_place()

    def explain(self, error: BaseException | None) -> None:
        """Blocks read variables through cells, so Python's error for an unset one needs putting right."""
        if type(error) is not NameError or error.name not in self.cells or contents(self.cells[error.name]):
            return
        if error.name in self._dropped:
            self.fatal = refusal(
                f"`{error.name}` gets a value on only some paths through the branch or loop at "
                f"{self._dropped[error.name]}.",
                f"Give `{error.name}` a value of the same shape and dtype before it.",
                raising.place_of(error),
            )
            raise self.fatal from None
        if error.name in self.own and "free variable" in str(error):
            problem = f"cannot access local variable {error.name!r} where it is not associated with a value"
            raise UnboundLocalError(problem).with_traceback(error.__traceback__) from None

    def raise_swallowed(self) -> None:
        if self.fatal is not None:
            raise self.fatal

    def note_copy(self, name: str, merged: Any, originals: Iterable[Any], live: Names) -> None:
        """A container chosen by a tensor is a copy, which is right only while neither it nor they change."""
        for each in originals:
            if (
                each is not merged
                and _is_container(each)
                and _is_container(merged)
                and id(each) in self.reach(live)
            ):
                self._copied += [(name, one, contents(one), users_place()) for one in (each, merged)]

    def _check_copies(self) -> None:
        for name, container, held, place in self._copied:
            if differences(held or {}, contents(container) or {}):
                raise refusal(
                    f"a tensor's value decides which {type(container).__name__} `{name}` is, and one of "
                    "them is changed later.",
                    f"Give `{name}` a copy on every path, or make the change inside the branch.",
                    place,
                )


class Watch:
    """Goes inside a `try` or `with`, and sees each error before the user's code does."""

    def __init__(self, frame: Frame, caught: Callable[[], Any] = tuple) -> None:
        self.frame, self.caught = frame, caught

    def __enter__(self) -> None:
        self.token = raising.handlers.set((*raising.handlers.get(), self.caught))

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        raising.handlers.reset(self.token)
        if raising.ends_the_capture(error):
            self.frame.fatal = error
        self.frame.explain(error)


class TracedBlock:
    """What a block that has just been traced left behind."""

    def __init__(self, frame: Frame, before: PythonState, exit: Exit, live: Names) -> None:
        self.exit, self.before = exit, before
        self.changes = before.changes()
        self.needs = exit.needs(live)
        if not exit.flags:
            self._unread = set(before.holders)
        elif "next" in exit.flags:
            self._unread = {id(frame.cells[name]) for name in frame.cells.keys() - self.needs - frame.shared}
        else:
            self._unread = before.holders.keys() - frame.reach(self.needs, exit.value)
        self._changed = {slot.holder for slot in self.changes}
        self.result = self._detached(exit.value) if exit.flags else ABSENT
        self.changes = {slot: self._detached(value) for slot, value in self.changes.items()}

    def __getitem__(self, slot: Slot) -> Any:
        return ABSENT if slot.holder in self._unread else self.changes.get(slot, self.before[slot])

    def _detached(self, value: Any) -> Any:
        """A value as it is now, since the containers in it that the block changed will be put back."""
        if not isinstance(value, tuple) and not _is_container(value):
            return value
        changed = [each for _, each, _ in reachable({"": value}) if id(each) in self._changed]
        if not any(map(_is_container, changed)):
            return value
        return copy.deepcopy(value, {id(leaf): leaf for leaf in _leaves(value)})


def _is_container(value: Any) -> bool:
    return isinstance(value, list | dict) or dataclasses.is_dataclass(type(value))


def _leaves(value: Any) -> Iterable[Any]:
    if isinstance(value, tuple) or _is_container(value):
        for item in value if isinstance(value, tuple) else chain(*(contents(value) or {}).items()):
            yield from _leaves(item)
    else:
        yield value
