"""Where each operation comes from, kept for its gradient too."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from gradwell.core.autograd.nodes import Node
from gradwell.core.observers import Observer
from gradwell.graph.errors import Place, users_place
from gradwell.nn.modules.observing import ModuleCalls, Path


class Origin(NamedTuple):
    place: Place | None = None
    module: Path = ()


class Origins:
    def __init__(self, observer: Observer, calls: ModuleCalls) -> None:
        self._calls = calls
        self._of_nodes: weakref.WeakKeyDictionary[Node, Origin] = weakref.WeakKeyDictionary()
        observer.wrap(Node, "__init__", self._note)

    def now(self) -> Origin:
        return Origin(users_place(), self._calls.innermost)

    def of(self, node: Node) -> Origin:
        """That of the forward operation. It is empty if that ran before the observer opened."""
        return self._of_nodes.get(node, Origin())

    def _note(self, initialize: Callable[..., None], node: Node, /, *args: Any, **kwargs: Any) -> None:
        initialize(node, *args, **kwargs)
        self._of_nodes[node] = self.now()
