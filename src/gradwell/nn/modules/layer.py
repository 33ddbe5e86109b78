"""What the built-in layers share: how they make their parameters, and how they show their settings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from gradwell.core.devices import DeviceLike
from gradwell.core.dtypes import DType
from gradwell.nn.modules.module import Module
from gradwell.nn.parameter import Parameter
from gradwell.ops.creation import empty


def new_parameter(
    shape: Iterable[int], device: DeviceLike | None, dtype: DType | None, wanted: bool = True
) -> Any:
    """An uninitialised parameter, or None if it isn't `wanted`."""
    return Parameter(empty(tuple(shape), device=device, dtype=dtype)) if wanted else None


def settings(layer: Module, *always: str, **defaults: Any) -> list[str]:
    """`name=value` for some attributes: those in `always`, and the others where they aren't the default."""
    changed = [name for name, default in defaults.items() if getattr(layer, name) != default]
    return [f"{name}={getattr(layer, name)}" for name in (*always, *changed)]
