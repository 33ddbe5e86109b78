"""Nested tuples, lists, dicts, dataclasses and plain objects, taken apart and put together."""

from __future__ import annotations

import copy
import dataclasses
import enum
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from types import MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from gradwell.graph.errors import is_users


def parts_of(nest: Any) -> dict[Any, Any] | None:
    """The items by their keys, or the attributes by their names after a dot. None for a leaf."""
    if isinstance(nest, tuple | list):
        return dict(enumerate(nest))
    if isinstance(nest, dict):
        return {(key,): item for key, item in nest.items()}
    if callable(nest) or isinstance(nest, ModuleType | enum.Enum) or hasattr(type(nest), "__array__"):
        return None
    if isinstance(nest, SimpleNamespace):
        return dict(vars(nest))
    if is_users(type(nest).__module__) and (hasattr(nest, "__dict__") or hasattr(type(nest), "__slots__")):
        return attributes_in(nest)
    if dataclasses.is_dataclass(nest) and not type(nest).__module__.startswith("gradwell."):
        return {each.name: getattr(nest, each.name) for each in dataclasses.fields(nest)}
    return None


@lru_cache(maxsize=1024)
def _slot_names(cls: type) -> list[str]:
    members = (item for base in cls.__mro__ for item in vars(base).items())
    return [name for name, member in members if isinstance(member, MemberDescriptorType)]


def attributes_in(holder: Any) -> dict[str, Any]:
    """What an object has in its `__dict__` and its slots, past any `__getattribute__` of its own."""
    found = {}
    for name in ("__dict__", *_slot_names(type(holder))):  # type: ignore[arg-type]
        with suppress(AttributeError):
            found[name] = object.__getattribute__(holder, name)
    return {**found.pop("__dict__", {}), **found}


def spell_key(key: Any) -> str:
    return f".{key}" if isinstance(key, str) else f"[{key[0] if isinstance(key, tuple) else key!r}]"


def rebuilt(nest: Any, parts: Mapping[Any, Any]) -> Any:
    """A nest of the same kind with these parts."""
    if isinstance(nest, tuple | list):
        return getattr(nest, "_make", type(nest))(parts.values())
    twin = copy.copy(nest)
    for key, part in parts.items():
        if isinstance(key, tuple):
            twin[key[0]] = part
        else:
            object.__setattr__(twin, key, part)
    return twin


def map_leaves(
    change: Callable[[Any], Any], nest: Any, is_leaf: Callable[[Any], bool] = lambda _: False
) -> Any:
    parts = None if is_leaf(nest) else parts_of(nest)
    if parts is None:
        return change(nest)
    return rebuilt(nest, {key: map_leaves(change, part, is_leaf) for key, part in parts.items()})


def leaves(nest: Any, is_leaf: Callable[[Any], bool] = lambda _: False) -> Iterator[Any]:
    parts = None if is_leaf(nest) else parts_of(nest)
    if parts is None:
        yield nest
    for part in (parts or {}).values():
        yield from leaves(part, is_leaf)
