"""Anomaly detection: an error in `backward`, or a NaN, comes with the place of the operation behind it."""

from __future__ import annotations

import inspect
import traceback
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from gradwell.core.autograd.engine import Pass
from gradwell.core.autograd.nodes import Node, PartialGradient
from gradwell.core.examples import all_examples
from gradwell.core.modes import modes, running_eagerly
from gradwell.core.notices import warn
from gradwell.core.observers import Observer

_stacks: weakref.WeakKeyDictionary[Node, traceback.StackSummary] = weakref.WeakKeyDictionary()


class _Detection:
    observer: Observer | None = None  # while it is on
    checks_nan = True


def _note_stack(initialize: Callable[..., None], node: Node, /, *args: Any, **kwargs: Any) -> None:
    initialize(node, *args, **kwargs)
    frames = traceback.walk_stack(inspect.currentframe())
    users = (each for each in frames if not each[0].f_globals.get("__name__", "").startswith("gradwell."))
    _stacks[node] = traceback.StackSummary.extract(users, lookup_lines=False)


def _has_nan(gradient: Any) -> bool:
    values = gradient.values if isinstance(gradient, PartialGradient) else gradient
    if values is None or values.is_meta:
        return False
    outer, modes.interceptors = modes.interceptors, ()
    try:
        return bool(all_examples(values).detach().isnan().any())
    finally:
        modes.interceptors = outer


def _checked_backward(
    backward: Callable[..., Sequence[Any]], walk: Pass, node: Node, grads: Any, needs: tuple[bool, ...]
) -> Sequence[Any]:
    try:
        gradients = backward(walk, node, grads, needs)
        for index, (gradient, need) in enumerate(zip(gradients, needs)):
            if need and _Detection.checks_nan and _has_nan(gradient):
                raise RuntimeError(f"Function '{node.name()}' returned nan values in its {index}th output.")
    except Exception as error:
        if node in _stacks:
            stack = "".join(_stacks[node].format()[::-1])
            error.add_note(f"The forward operation behind {node.name()} ran here:\n{stack}")
        raise
    return gradients


def _call_eagerly(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    with running_eagerly():
        return call(*args, **kwargs)


_wrappers: list[tuple[type, str, Callable[..., Any]]] = [
    (Node, "__init__", _note_stack),
    (Pass, "_backward", _checked_backward),
]


def runs_eagerly_while_on(captured_function: type) -> None:
    """For `graph`, which may be imported after detection began: a graph's gradients can't be checked."""
    _wrappers.append((captured_function, "__call__", _call_eagerly))
    _switch(is_anomaly_enabled(), _Detection.checks_nan)


def is_anomaly_enabled() -> bool:
    """Whether anomaly detection is on."""
    return _Detection.observer is not None


def is_anomaly_check_nan_enabled() -> bool:
    """Whether anomaly detection, when it is on, looks for NaN."""
    return _Detection.checks_nan


def _switch(mode: bool, check_nan: bool) -> None:
    if _Detection.observer:
        _Detection.observer.close()
    _Detection.observer, _Detection.checks_nan = None, check_nan
    if mode:
        _Detection.observer = observer = Observer(every_thread=True)
        for each in _wrappers:
            observer.wrap(*each)


class set_detect_anomaly:
    """Switch anomaly detection for all threads, at once. As a context manager, only for what is inside.

    While it is on, a derivative that gives NaN raises, and any error in `backward` has a note with the stack
    of the forward operation. It is slow, and captured functions run line by line.
    """

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._previous = is_anomaly_enabled(), is_anomaly_check_nan_enabled()
        _switch(mode, check_nan)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        _switch(*self._previous)


class detect_anomaly:
    """Anomaly detection is on inside: see `set_detect_anomaly`."""

    def __init__(self, check_nan: bool = True) -> None:
        self._check_nan = check_nan
        warn("Anomaly Detection has been enabled. It slows everything down, so use it only to debug.")

    def __enter__(self) -> None:
        self._switched = set_detect_anomaly(True, self._check_nan)

    def __exit__(self, *_: object) -> None:
        self._switched.__exit__()
