"""Notices and undoes what a block does to Python's variables and objects.

Both sides of a branch run at capture, and a loop's body runs a few times whatever its count. So each must
start from the same state, and whatever it changes must be joined, carried or refused.
"""

from __future__ import annotations

import array
import functools
import gc
import itertools
import operator
import random
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import BuiltinMethodType, CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from gradwell.core.tensor import Tensor
from gradwell.graph.errors import is_users, refusal
from gradwell.graph.nests import attributes_in

UNSET: Any = object()  # in place of a variable, item or attribute that doesn't exist

# Of Gradwell's objects, these hold the user's values. The others' state belongs to the tracer.
_WATCHED_PACKAGES = ("gradwell.nn.", "gradwell.graph.rewriting.sequences")


class GlobalCell:
    """A variable that is declared `global`, in the form of a closure's cell."""

    def __init__(self, namespace: dict[str, Any], name: str) -> None:
        self.namespace, self.name = namespace, name


Cell = CellType | GlobalCell


class Slot(NamedTuple):
    """A place that holds one value: a variable, an item or an attribute."""

    holder: int  # the identity of the cell, container or object
    key: Any


def contents(holder: Any) -> dict[Any, Any] | None:
    """The values in an object that can be changed and put back, by key. None for any other object."""
    cls: Any = type(holder)
    if cls is CellType:
        with suppress(ValueError):
            return {None: holder.cell_contents}
        return {}
    if cls is GlobalCell:
        return {None: holder.namespace[holder.name]} if holder.name in holder.namespace else {}
    if issubclass(cls, list | deque):
        return dict(enumerate(holder))
    if issubclass(cls, dict):
        return dict(holder.items())
    package = str(cls.__module__)
    watched = cls is SimpleNamespace or is_users(package) or package.startswith(_WATCHED_PACKAGES)
    if not watched or issubclass(cls, Tensor | np.ndarray | type | tuple | set):
        return None
    return attributes_in(holder)


def store(holder: Any, key: Any, value: Any) -> None:
    """Set or unset a variable or an attribute."""
    if isinstance(holder, GlobalCell):
        holder.namespace[holder.name] = value
        if value is UNSET:
            del holder.namespace[holder.name]
    elif value is UNSET:
        object.__delattr__(holder, key or "cell_contents")
    else:
        object.__setattr__(holder, key or "cell_contents", value)


def differences(old: dict[Any, Any], new: dict[Any, Any]) -> dict[Any, Any]:
    changed = {key: value for key, value in new.items() if old.get(key, UNSET) is not value}
    return changed | {key: UNSET for key in old if key not in new}


def _fill(holder: Any, wanted: dict[Any, Any]) -> None:
    if not (changes := differences(contents(holder) or {}, wanted)):
        return
    if isinstance(holder, list | deque):
        holder.clear()
        holder.extend(wanted[index] for index in sorted(wanted))
    elif isinstance(holder, dict):
        holder.clear()
        holder.update(wanted)
    else:
        for key, value in changes.items():
            store(holder, key, value)


def _fingerprint(value: Any) -> Any:
    """Tells when an object has changed in a way that can't be joined. None if it has no such state."""
    cls = type(value)
    if issubclass(cls, set):
        return frozenset(value)
    if issubclass(cls, bytearray | array.array | np.ndarray):
        return zlib.crc32(np.asarray(value).tobytes())
    if cls is random.Random:
        return value.getstate()
    if cls is itertools.count:
        return repr(value)
    if hasattr(cls, "__next__") and not is_users(cls.__module__):
        position = getattr(getattr(value, "gi_frame", None), "f_lasti", None)
        return position, operator.length_hint(value), [id(each) for each in gc.get_referents(value)]
    return None


def _name(path: str, holder: Any, key: Any) -> str:
    if isinstance(holder, Cell):
        return path
    if isinstance(holder, list | deque | dict):
        return f"{path}[{key!r}]" if type(key) in (int, str) else f"{path}[...]"
    return f"{path}.{key}"


def _parts(path: str, value: Any) -> list[tuple[str, Any]]:
    """What an object refers to, if it isn't a holder."""
    cls = type(value)
    if issubclass(cls, tuple):
        return [(f"{path}[{index}]", item) for index, item in enumerate(value)]
    if cls is FunctionType and is_users(value.__globals__.get("__name__")):
        return [*zip(value.__code__.co_freevars, value.__closure__ or ()), (path, value.__defaults__)]
    if cls is FunctionType:
        return [(path, getattr(value, "__wrapped__", None))]
    if issubclass(cls, MethodType | BuiltinMethodType | functools.partial | set) or hasattr(cls, "__next__"):
        return [(path, each) for each in gc.get_referents(value)]
    return []


def reachable(roots: Mapping[str, Any]) -> Iterator[tuple[str, Any, dict[Any, Any] | None]]:
    """Each object that the roots lead to, with an expression for it and its contents."""
    pending, seen = deque(roots.items()), set()
    while pending:
        path, value = pending.popleft()
        if type(value) in (int, float, bool, str, Tensor) or id(value) in seen:
            continue
        seen.add(id(value))
        held = contents(value)
        yield path, value, held
        if held is None:
            pending += _parts(path, value)
        else:
            pending += [(_name(path, value, key), item) for key, item in held.items()]


class Holder(NamedTuple):
    path: str
    target: Any
    contents: dict[Any, Any]


class PythonState:
    """The state of all that some roots lead to."""

    def __init__(self, roots: Mapping[str, Any]) -> None:
        self.holders: dict[int, Holder] = {}
        self._sealed: list[tuple[str, Any, Any]] = []
        self._names: dict[Slot, str] = {}
        for path, value, held in reachable(roots):
            if held is not None:
                self.holders[id(value)] = Holder(path, value, held)
            elif (fingerprint := _fingerprint(value)) is not None:
                self._sealed.append((path, value, fingerprint))

    def __getitem__(self, slot: Slot) -> Any:
        return self.holders[slot.holder].contents.get(slot.key, UNSET)

    def name(self, slot: Slot) -> str:
        """What the user would call a slot. No two have the same name."""
        if slot not in self._names:
            path, target, _ = self.holders[slot.holder]
            name = _name(path, target, slot.key)
            while name in self._names.values():
                name += "'"
            self._names[slot] = name
        return self._names[slot]

    def changes(self) -> dict[Slot, Any]:
        """The slots that hold something else now."""
        for path, value, fingerprint in self._sealed:
            if _fingerprint(value) != fingerprint:
                raise refusal(
                    f"`{path}`, a {type(value).__name__}, is changed or advanced by code that a tensor's "
                    "value decides whether to run, or how often.",
                    "Change it outside the branch or loop, or keep that state in a tensor.",
                )
        return {
            Slot(identity, key): value
            for identity, holder in self.holders.items()
            for key, value in differences(holder.contents, contents(holder.target) or {}).items()
        }

    def restore(self, changes: Mapping[Slot, Any] | None = None) -> None:
        """Put everything back as it was, but for these changes."""
        changed: dict[int, dict[Any, Any]] = {}
        for slot, value in (changes or {}).items():
            changed.setdefault(slot.holder, {})[slot.key] = value
        for identity, holder in self.holders.items():
            wanted = holder.contents | changed.get(identity, {})
            _fill(holder.target, {key: value for key, value in wanted.items() if value is not UNSET})
