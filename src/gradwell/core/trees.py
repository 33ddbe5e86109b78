"""Nested tuples, lists and dicts, as function transforms take and give them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any


def _keys(tree: Any) -> Iterable[Any] | None:
    if isinstance(tree, dict):
        return tree.keys()
    return range(len(tree)) if isinstance(tree, tuple | list) else None


def map_tree(change: Callable[[Any], Any], tree: Any) -> Any:
    if isinstance(tree, dict):
        twin = copy.copy(tree)
        twin.update({key: map_tree(change, part) for key, part in tree.items()})
        return twin
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))([map_tree(change, part) for part in tree])
    return change(tree)


def leaves_of(tree: Any) -> list[Any]:
    keys = _keys(tree)
    return [tree] if keys is None else [leaf for key in keys for leaf in leaves_of(tree[key])]


def with_leaves(tree: Any, leaves: Iterable[Any]) -> Any:
    """A tree of the same structure, with these leaves."""
    remaining = iter(leaves)
    return map_tree(lambda _: next(remaining), tree)


def matching_leaves(given: Any, tree: Any, stretches: bool = False) -> list[Any] | None:
    """What `given` has at each leaf of `tree`, or None if their structures differ.

    With `stretches`, one leaf of `given` serves a whole branch.
    """
    own, keys = _keys(given), _keys(tree)
    if own is None:
        return [given] * len(leaves_of(tree)) if stretches or keys is None else None
    if keys is None or own != keys:
        return None
    found: list[Any] = []
    for key in keys:
        if (part := matching_leaves(given[key], tree[key], stretches)) is None:
            return None
        found += part
    return found


def outline(tree: Any) -> str:
    """The structure, for a message."""
    return repr(map_tree(lambda _: ..., tree)).replace("Ellipsis", "*")
