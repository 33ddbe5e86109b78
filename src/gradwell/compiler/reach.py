"""What a kernel can reach from outside, with a quick way to tell whether that has changed."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from gradwell.compiler.fingerprint import Walk, is_array


@dataclass(frozen=True)
class Found:
    """An array, and where it is: under `key` in a dict of globals, a cell or an object, or inside that."""

    name: str
    array: Any
    owner: Any
    key: str


class Reach(Walk):
    """A fingerprint that remembers each read which could give something else next time."""

    def __init__(self, *values: Any) -> None:
        super().__init__()
        self.found: list[Found] = []  # in an order that the digest decides
        self._reads: list[Callable[[], Any]] = []
        self._values: list[Any] = []
        self._places: dict[int, Found] = {}
        self._last = Found("an array", None, None, "")
        self._sources: dict[
            int, int
        ] = {}  # for a read that is the only way to an array: its place in `found`
        self.digest = self.digest_of(*values)

    def read(self, get: Callable[..., Any], owner: Any, *rest: Any, name: str = "") -> Any:
        value = get(owner, *rest)
        self._reads.append(partial(get, owner, *rest))
        self._values.append(value)
        if name:
            outer = self._places.get(id(owner))
            self._last = Found(f"{outer.name}.{name}" if outer else name, value, owner, name)
            self._places.setdefault(id(value), self._last)
        return value

    def visit(self, value: Any) -> None:
        if is_array(value):
            at = next((at for at, each in enumerate(self.found) if each.array is value), None)
            if at is None:
                if self._values and self._values[-1] is value:
                    self._sources[len(self._values) - 1] = len(self.found)
                self.found.append(Found(self._last.name, value, self._last.owner, self._last.key))
            else:
                self._sources = {read: place for read, place in self._sources.items() if place != at}
        super().visit(value)

    def refresh(self) -> bool:
        """Whether the digest still holds. If it does, `found` has the arrays that are there now."""
        try:
            values = list(map(operator.call, self._reads))
        except Exception:  # a deleted attribute, or anything that a property raises
            return False
        if all(map(operator.is_, values, self._values)):
            return True
        found = list(self.found)
        for read, (new, old) in enumerate(zip(values, self._values)):
            if new is old:
                continue
            if read in self._sources and is_array(new):
                place = found[self._sources[read]]
                found[self._sources[read]] = Found(place.name, new, place.owner, place.key)
            elif not _is_same(new, old):
                return False
        if len({id(each.array) for each in found}) < len(found):
            return False
        self.found, self._values = found, values
        return True


def _is_same(new: Any, old: Any) -> bool:
    """Whether a value that is made anew at each read has the old one's digest."""
    if type(new) is not type(old):
        return False
    if type(new) is tuple:
        return len(new) == len(old) and all(a is b or _is_same(a, b) for a, b in zip(new, old))
    if isinstance(new, np.generic) or type(new) in (int, float, str):
        return repr(new) == repr(old)
    return type(new) is MethodType and new == old
