"""How a block ended. Under a tensor's condition, it may have ended in several ways at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from gradwell.graph.control import ABSENT
from gradwell.graph.rewriting.scopes import Names

# "next" goes on to the next statement, and "end" is a loop that has run out.
Way = Literal["next", "continue", "break", "return", "end"]
WAYS: tuple[Way, ...] = ("next", "continue", "break", "return", "end")


@dataclass(frozen=True)
class Exit:
    """Exactly one flag is true when the graph runs. With no flags, the block always raises."""

    flags: dict[Way, Any]  # True or a symbolic bool; a way that can't happen is left out
    value: Any = ABSENT  # of a `return`, or of an expression
    live: dict[Way, Names] = field(default_factory=dict)  # where each jump lands

    def __post_init__(self) -> None:
        flags = {way: flag for way, flag in self.flags.items() if flag is not False}
        certain = [way for way, flag in flags.items() if flag is True or len(flags) == 1]
        object.__setattr__(self, "flags", dict.fromkeys(certain, True) or flags)

    def without(self, way: Way) -> Exit:
        return Exit({**self.flags, way: False}, self.value, self.live)

    def renamed(self, old: Way, new: Way) -> Exit:
        if old not in self.flags:
            return self
        either = self.flags[old] | self.flags[new] if new in self.flags else self.flags[old]
        return Exit({**self.flags, old: False, new: either}, self.value, self.live)

    def needs(self, live_next: Names) -> Names:
        """The variables that may be read from here on."""
        return frozenset().union(*(live_next if way == "next" else self.live[way] for way in self.flags))


ONWARD = Exit({"next": True})
Block = Callable[..., Exit | None]  # None stands for ONWARD


def jump(way: Way, live: Names, value: Any = ABSENT) -> Exit:
    return Exit({way: True}, value, {way: live})


def landings(*exits: Exit) -> dict[Way, Names]:
    """What is live after each jump of any of these."""
    return {way: frozenset().union(*(each.live.get(way, ()) for each in exits)) for way in WAYS}
