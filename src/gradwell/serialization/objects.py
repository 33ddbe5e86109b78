"""Modules and other instances, taken apart as `pickle` would and rebuilt from allowed classes alone."""

from __future__ import annotations

import copyreg
from typing import Any

import numpy as np

from gradwell.core.hooks import RemovableHandle
from gradwell.core.tensor import Tensor
from gradwell.nn import Module
from gradwell.nn.modules.calling import CALL_HOOK_TABLES
from gradwell.nn.modules.state import STATE_HOOK_TABLES
from gradwell.serialization import allowed
from gradwell.serialization.errors import CheckpointError

_NEW = vars(copyreg)["__newobj__"]
_PICKLE_PROTOCOL = 2


def take_apart(value: Any) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The fields that say how to make an instance, and the values that go into it. None if that can't be."""
    cls = type(value)
    if cls is object or isinstance(value, Tensor | np.ndarray) or not (name := allowed.name_for(cls)):
        return None
    try:
        parts: Any = (*value.__reduce_ex__(_PICKLE_PROTOCOL), None, None, None)
        make, arguments, state, items, pairs = parts[:5]
    except (TypeError, ValueError):
        return None
    if make is not cls and not (make is _NEW and arguments[0] is cls):
        return None
    contents = {
        "arguments": list(arguments if make is cls else arguments[1:]),
        "state": state,
        "items": list(items or ()),
        "pairs": [list(pair) for pair in pairs or ()],
    }
    return {"class": name, "call": make is cls}, contents


def make(name: str, call: bool, arguments: list[Any]) -> Any:
    """An instance without its state. Only a class that the caller has listed has its `__init__` run."""
    cls = allowed.find(name)
    if not isinstance(cls, type) or issubclass(cls, Tensor) or (call and cls is not allowed.listed(name)):
        raise CheckpointError(f"it describes an object that {name!r} can't make.")
    return cls(*arguments) if call else _NEW(cls, *arguments)


def fill(instance: Any, state: Any, items: list[Any], pairs: list[Any]) -> None:
    for item in items:
        instance.append(item)
    for key, value in pairs:
        instance[key] = value
    if isinstance(instance, Module):
        vars(instance).update(vars(Module()) | vars(instance))  # tables that came after the file's release
    if state is not None:
        set_state(instance, state)
    if isinstance(instance, Module):
        for name in CALL_HOOK_TABLES + STATE_HOOK_TABLES:
            # Their numbers are another process's, and the next hook to be registered might take one.
            vars(instance)[name] = {RemovableHandle().id: hook for hook in vars(instance)[name].values()}


def set_state(instance: Any, state: Any) -> None:
    """Give an instance what its `__getstate__` returned."""
    if hasattr(type(instance), "__setstate__"):
        type(instance).__setstate__(instance, state)
        return
    attributes, slots = state if isinstance(state, tuple) else (state, {})
    if attributes:
        vars(instance).update(attributes)
    for name, value in slots.items():
        object.__setattr__(instance, name, value)
