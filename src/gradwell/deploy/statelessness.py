"""An exported model keeps no state, so what its trace stores in Python objects is taken back or refused."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.deploy.errors import ExportError
from gradwell.graph import control
from gradwell.graph.errors import CaptureError
from gradwell.graph.guards.changes import Change
from gradwell.graph.scopes import TracedStorage
from gradwell.graph.services import FullTrace

T = TypeVar("T")


def run_statelessly(model: Any, run: Callable[[], T]) -> T:
    """In a trace. The model may store tensors that no later call reads, as for a plot of its attention."""
    trace: FullTrace = modes.capture
    assert trace.watcher is not None
    trace.guard({"model": model})

    def run_and_look() -> tuple[T, list[Change]]:
        assert trace.watcher is not None
        result = run()
        trace.take_back_modes(trace.watcher.is_outside)
        changes = trace.watcher.changes()
        if kept := [each for each in changes if not _is_made_here(each.new, trace)]:
            raise _keeps_state(kept[0])
        return result, changes

    result, changes = run_and_look()
    if changes:
        trace.watcher.undo()
        try:
            # What the first rehearsal stores has no value after it, so the second fails if it reads that.
            control.rehearse(run_and_look)
            control.rehearse(run_and_look)
        except CaptureError:
            raise _keeps_state(changes[0]) from None
        trace.watcher.undo()
    return result


def _is_made_here(value: Any, trace: FullTrace) -> bool:
    if isinstance(value, tuple):
        return all(_is_made_here(each, trace) for each in value)
    storage = value._storage if isinstance(value, Tensor) else None
    return isinstance(storage, TracedStorage) and storage.cell.scope is trace.scope


def _keeps_state(change: Change) -> ExportError:
    repair = "If it is a cache, call the model once first. Pass any other state in, and return it."
    return ExportError(f"This {change.phrase}, and an exported model keeps no state. {repair}", change.place)
