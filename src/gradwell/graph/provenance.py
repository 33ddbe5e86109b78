"""Whose work a node is, noted at capture so that the profiler can report a graph by module and by pass.

It travels in the node's `place`, which every pass keeps. It is read from the stack, as the line is, so a
module's call needs no code for it.
"""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from gradwell.core.autograd.nodes import Node
from gradwell.core.tensor import Tensor
from gradwell.graph.errors import Place, users_place

_MODULE_CALL, _DERIVATIVE, _BACKWARD = "Hookable.__call__", "TracedPass._pass_back", "Pass.run"
_CAPTURE = "_trace_call"


class Work(NamedTuple):
    """A derivative has the line and the modules of its forward operation."""

    place: Place | None = None
    modules: tuple[weakref.ref[Any], ...] = ()  # outermost first
    is_backward: bool = False


class _PlaceOfWork(Place):
    work: Work


def work_at(place: Place | None) -> Work:
    return place.work if isinstance(place, _PlaceOfWork) else Work(place)


def with_work(place: Place | None, work: Work) -> Place | None:
    if place is None:
        return None
    made = _PlaceOfWork(*place)
    made.work = work
    return made


class Provenance:
    def __init__(self) -> None:
        self._forward: weakref.WeakKeyDictionary[Node, Work] = weakref.WeakKeyDictionary()

    def place(self) -> Place | None:
        """The user's line that is running."""
        return with_work(place := users_place(), self._work(place))

    def note(self, results: Iterable[Tensor | None]) -> None:
        """Call this once an operation has given its results their history."""
        work = self._work(users_place())
        for each in results:
            for tensor in () if each is None else (each, each._base):
                if tensor is not None and tensor._node is not None:
                    self._forward.setdefault(tensor._node, work)

    def _work(self, place: Place | None) -> Work:
        modules: tuple[weakref.ref[Any], ...] = ()
        frame: FrameType | None = sys._getframe()
        while frame is not None and (name := frame.f_code.co_qualname) != _CAPTURE:
            if name == _MODULE_CALL:
                modules = (weakref.ref(frame.f_locals["self"]), *modules)
            elif name == _DERIVATIVE:
                forward = self._forward.get(frame.f_locals["node"], Work(place))
                return Work(forward.place, forward.modules + modules, True)
            elif name == _BACKWARD:
                return Work(place, modules, True)
            frame = frame.f_back
        return Work(place, modules)
