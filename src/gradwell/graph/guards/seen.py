"""The record of one outside object during a capture, and how to write to that object."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from gradwell.graph.guards.nodes import Node
from gradwell.graph.guards.values import MISSING


@dataclass(eq=False, slots=True)
class Seen:
    """An outside object, its node, and what it held when the walk found it."""

    holder: Any
    node: Node
    live: Any = None  # its attributes
    attributes: dict[str, Any] = field(default_factory=dict)  # a copy of them
    parts: dict[Any, Any] = field(default_factory=dict)
    keys: tuple[Any, ...] | None = None
    items: tuple[Any, ...] = ()
    asked: dict[str, None] = field(default_factory=dict)  # names that count on it alone, as globals do
    is_whole: bool = False

    def put(self, name: str, value: Any) -> None:
        if self.node.kind is type and value is MISSING:
            type.__delattr__(self.holder, name)
        elif self.node.kind is type:
            type.__setattr__(self.holder, name, value)
        elif value is MISSING:
            del self.live[name]
        else:
            self.live[name] = value

    def refill(self, keys: tuple[Any, ...] | None, items: tuple[Any, ...]) -> None:
        base = self.node.base
        base.clear(self.holder)
        if keys is None:
            (base.update if base is set else base.extend)(self.holder, items)
        for key, item in zip(keys or (), items):
            base.__setitem__(self.holder, key, item)
