"""The tuples, lists and dicts that a model returns its outputs in, as JSON. `jit.load` gives them back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gradwell.graph.nests import parts_of


def nesting_of(result: Any) -> Any:
    """A named tuple becomes a tuple, and any other object a dict of its attributes."""
    if (parts := parts_of(result)) is None:
        return None if result is None else "output"
    items = list(map(nesting_of, parts.values()))
    if isinstance(result, tuple | list):
        return {"tuple" if isinstance(result, tuple) else "list": items}
    keys = [key[0] if isinstance(key, tuple) else key for key in parts]
    return {"dict": items, "keys": [key if type(key) is int else str(key) for key in keys]}


def nested(nesting: Any, outputs: Iterator[Any]) -> Any:
    """It takes as many outputs as it has places for."""
    match nesting:
        case None:
            return None
        case "output":
            return next(outputs, None)
        case {"tuple": list(items), **rest} if not rest:
            return tuple(nested(each, outputs) for each in items)
        case {"list": list(items), **rest} if not rest:
            return [nested(each, outputs) for each in items]
        case {"dict": list(items), "keys": list(keys), **rest} if not rest:
            return {key: nested(each, outputs) for key, each in zip(keys, items, strict=True)}
    raise ValueError(f"{nesting!r:.60} is no nesting of outputs")
