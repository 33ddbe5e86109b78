"""What a kernel can reach from outside, with a quick way to tell whether that has changed.

A walk is slow, so it is done once and leaves a list of reads. Later calls only repeat those. They may find
other arrays, and other objects of the same classes: the digest holds if the new correspond one to one with
the old, and all else is equal.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from gradwell.compiler.fingerprint import Walk, contents_of, is_array


class Found(NamedTuple):
    name: str  # as the kernel's source has it, such as "self.weight"
    array: Any


class Reach(NamedTuple):
    digest: str
    found: tuple[Found, ...]  # in an order that the digest decides
    has_rules: bool
    reads: tuple[partial[Any], ...]  # the first argument of each is the object that it reads
    values: tuple[Any, ...]  # what they gave
    replaceable: frozenset[int]  # the ids of the objects whose identity is no part of the digest

    def renewed(self, old_roots: Sequence[Any] = (), new_roots: Sequence[Any] = ()) -> Reach | None:
        """The reach as it is now, with other objects for those it began from. None if the digest differs."""
        try:
            if all(map(operator.is_, old_roots, new_roots)) and all(
                map(operator.is_, map(operator.call, self.reads), self.values)
            ):
                return self
            return self._replayed(old_roots, new_roots)
        except Exception:  # a deleted attribute, or anything that a property raises
            return None

    def _replayed(self, old_roots: Sequence[Any], new_roots: Sequence[Any]) -> Reach | None:
        successors: dict[int, Any] = {}

        def corresponds(old: Any, new: Any) -> bool:
            if id(old) in self.replaceable:
                is_alike = type(new) is type(old) or (is_array(old) and is_array(new))
                return is_alike and successors.setdefault(id(old), new) is new
            if type(new) is not type(old):
                return False
            if isinstance(old, tuple):
                is_bare = new is old or not hasattr(old, "__dict__")
                return is_bare and len(new) == len(old) and all(map(corresponds, old, new))
            if type(old) is MethodType:
                return new.__func__ is old.__func__ and corresponds(old.__self__, new.__self__)
            is_scalar = type(old) in (int, float, str) or isinstance(old, np.generic)
            return new is old or (is_scalar and repr(new) == repr(old))

        if not all(map(corresponds, old_roots, new_roots)):
            return None
        reads, values = [], []
        for read, old in zip(self.reads, self.values):
            owner = read.args[0]
            if (successor := successors.get(id(owner), owner)) is not owner:
                read = partial(read.func, successor, *read.args[1:])
            reads.append(read)
            values.append(new := read())
            if not corresponds(old, new):
                return None
        # An object that no read gave is held by one that can't change, and stays as it is.
        replaceable = frozenset(
            id(successors[each]) if each in successors else each for each in self.replaceable
        )
        if len(replaceable) < len(self.replaceable):
            return None
        found = tuple([Found(name, successors.get(id(array), array)) for name, array in self.found])
        return Reach(self.digest, found, self.has_rules, tuple(reads), tuple(values), replaceable)


def reach_of(*values: Any, names: Sequence[tuple[str, Any]] = ()) -> Reach:
    """`names` has what to call some of the objects among the values."""
    walk = _Recording(names)
    digest = walk.digest_of(*values)
    replaceable = frozenset(walk.interchangeable)
    return Reach(
        digest, tuple(walk.found), walk.has_rules, tuple(walk.reads), tuple(walk.values), replaceable
    )


class _Recording(Walk):
    def __init__(self, names: Sequence[tuple[str, Any]]) -> None:
        super().__init__()
        self.found: list[Found] = []
        self.reads: list[partial[Any]] = []
        self.values: list[Any] = []
        self._labels: dict[int, str] = {}
        for name, value in names:
            self._label(name, value)

    def _label(self, name: str, value: Any) -> None:
        if id(value) in self._labels:
            return
        self._labels[id(value)] = name
        value = contents_of(value)
        if isinstance(value, tuple | list | dict):
            fields = getattr(value, "_fields", None)
            for key, part in value.items() if isinstance(value, dict) else enumerate(value):
                self._label(f"{name}.{fields[key]}" if fields else f"{name}[{key!r}]", part)

    def read(self, get: Callable[..., Any], owner: Any, *rest: Any, name: str = "") -> Any:
        value = get(owner, *rest)
        self.reads.append(partial(get, owner, *rest))
        self.values.append(value)
        if name:
            outer = self._labels.get(id(owner))
            self._label(f"{outer}.{name}" if outer else name, value)
        return value

    def visit(self, value: Any) -> None:
        if is_array(value) and id(value) not in self.interchangeable:
            self.found.append(Found(self._labels.get(id(value), "an array"), value))
        super().visit(value)
