"""What no guard can cover: chance, the clock, files and iterators, which give another value at each call."""

from __future__ import annotations

import datetime
import io
import pickle
import random
import sys
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from gradwell.graph.guards.bytecode import Role, role_of


class Effect(NamedTuple):
    problem: str
    repair: str


_OUTSIDE = "Do it outside the function, and pass the result in as a tensor."
CHANCE = Effect(
    "this draws a random number in Python or NumPy, and a graph would repeat it on every call.",
    "Use gw.rand, gw.randn or gw.randint, or draw outside the function and pass the result in as a tensor.",
)
CLOCK = Effect("this uses the clock, which a graph would do only once.", _OUTSIDE)
INPUT = Effect("this uses a file or other outside input, which a graph would do only once.", _OUTSIDE)
HIDDEN = Effect(
    "`eval`, `exec` and `globals` hide what is read, so a graph couldn't tell when it changes.",
    "Name the variable directly, or keep such values in a dict.",
)

_MODULES = dict.fromkeys(("random", "secrets", "uuid"), CHANCE) | dict.fromkeys(
    ("queue", "socket", "subprocess"), INPUT
)
_FUNCTIONS = {
    **dict.fromkeys(("urandom", "getrandom"), CHANCE),
    **dict.fromkeys(("open", "input", "fromfile", "listdir", "scandir", "stat", "read"), INPUT),
}


def of_module(name: str) -> Effect | None:
    """The effect of running any of a library module's Python code."""
    return _MODULES.get(name)


def of_builtin(function: Any, is_direct: bool) -> Effect | None:
    """The effect of calling a C function. Libraries may use `exec`, as `namedtuple` does."""
    name, module, owner = function.__name__, function.__module__, function.__self__
    if module == "time":
        return CLOCK
    if module == "builtins" and name in ("eval", "exec", "globals"):
        return HIDDEN if is_direct else None
    if module:
        return _FUNCTIONS.get(name) if role_of(module) is Role.LIBRARY else None
    if issubclass(type(owner), random.Random):
        return CHANCE
    if name in ("now", "utcnow", "today") and type(owner) is type and issubclass(owner, datetime.date):
        return CLOCK
    return INPUT if name.startswith("read") and issubclass(type(owner), io.IOBase) else None


def of_iterator(text: str) -> Effect:
    return Effect(
        f"`{text}` is an iterator from outside, and a graph can't advance it.",
        "Call `next` outside the function and pass the item in, or pass a list.",
    )


def is_output(iterator: Any) -> bool:
    """Files are iterators, but one that `print` could write to may be in reach."""
    return issubclass(type(iterator), io.IOBase) and (iterator.closed or iterator.writable())


def is_for_user(frame: FrameType | None) -> bool:
    """Whether a frame works for the user's code, and not for Gradwell's core."""
    while frame and role_of(frame.f_globals.get("__name__")) is Role.LIBRARY:
        frame = frame.f_back
    return frame is not None and role_of(frame.f_globals.get("__name__")) is not Role.CORE


class Stream:
    """A NumPy generator from outside. A profiler isn't told of its methods, so its state is compared."""

    def __init__(self, source: Any) -> None:
        self._legacy = source if isinstance(source, np.random.RandomState) else None
        self._bits = getattr(source, "bit_generator", source)
        self._start = self._state()

    @staticmethod
    def source_in(value: Any) -> Any:
        """The generator that a value is, or NumPy's own for the module `np.random`. Else None."""
        if (module := sys.modules.get("numpy.random")) is None or value is module:
            return module and module.mtrand._rand
        return (
            value
            if issubclass(type(value), module.Generator | module.RandomState | module.BitGenerator)
            else None
        )

    def _state(self) -> Any:
        return self._legacy.get_state(legacy=False) if self._legacy else self._bits.state

    def rewind(self) -> bool:
        """Go back to the start, and say whether anything was drawn."""
        if pickle.dumps(self._state()) == pickle.dumps(self._start):
            return False
        if self._legacy:
            self._legacy.set_state(self._start)
        else:
            self._bits.state = self._start
        return True
