"""What the built-in layers share: how they make their parameters, and how they show their settings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
from gradwell.core.shapes import Dims, Ints
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import Parameter
from gradwell.ops.creation import empty


def new_parameter(
    shape: Iterable[int], device: DeviceLike | None, dtype: DType | None, wanted: bool = True
) -> Any:
    """An uninitialised parameter, or None if it isn't `wanted`."""
    return Parameter(empty(tuple(shape), device=device, dtype=dtype)) if wanted else None


def per_dimension(value: Dims, count: int) -> Ints:
    """One number repeated for each of `count` dimensions, or a sequence as it is."""
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


def settings(layer: Module, *always: str, **defaults: Any) -> str:
    """`name=value` for some attributes: those in `always`, and the others where they aren't the default."""
    changed = [name for name, default in defaults.items() if getattr(layer, name) != default]
    return ", ".join(f"{name}={getattr(layer, name)}" for name in (*always, *changed))


def listed(*parts: object) -> str:
    """The parts of an `extra_repr`, less the empty ones."""
    return ", ".join(filter(None, map(str, parts)))
