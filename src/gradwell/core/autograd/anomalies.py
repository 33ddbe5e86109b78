"""Anomaly detection: an error in `backward`, or a NaN, comes with the place of the operation behind it."""

from __future__ import annotations

import inspect
import traceback
import weakref
from collections.abc import Sequence
from typing import Any

from gradwell.core.autograd import engine
from gradwell.core.autograd.nodes import Node, PartialGradient
from gradwell.core.examples import all_examples
from gradwell.core.modes import modes
from gradwell.core.notices import warn
from gradwell.core.tensor import Tensor

_plain_init = Node.__init__
_stacks: weakref.WeakKeyDictionary[Node, traceback.StackSummary] = weakref.WeakKeyDictionary()


def _noting_init(node: Node, *arguments: Any) -> None:
    _plain_init(node, *arguments)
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


class _CheckedPass(engine.Pass):
    checks_nan = True

    def _backward(self, node: Node, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        try:
            gradients = super()._backward(node, grads, needs)
            for index, (gradient, need) in enumerate(zip(gradients, needs)):
                if need and self.checks_nan and _has_nan(gradient):
                    raise RuntimeError(
                        f"Function '{node.name()}' returned nan values in its {index}th output."
                    )
        except Exception as error:
            if node in _stacks:
                stack = "".join(_stacks[node].format()[::-1])
                error.add_note(f"The forward operation behind {node.name()} ran here:\n{stack}")
            raise
        return gradients


def is_anomaly_enabled() -> bool:
    """Whether anomaly detection is on."""
    return engine.Pass.eager is _CheckedPass


def is_anomaly_check_nan_enabled() -> bool:
    """Whether anomaly detection, when it is on, looks for NaN."""
    return _CheckedPass.checks_nan


def _switch(mode: bool, check_nan: bool) -> None:
    # Swapping the code, rather than testing a flag in it, costs nothing while this is off.
    Node.__init__ = _noting_init if mode else _plain_init  # type: ignore[method-assign, assignment]
    engine.Pass.eager, _CheckedPass.checks_nan = _CheckedPass if mode else engine.Pass, check_nan


class set_detect_anomaly:
    """Switch anomaly detection for all threads, at once. As a context manager, only for what is inside.

    While it is on, a derivative that gives NaN raises, and any error in `backward` has a note with the stack
    of the forward operation. It is slow. A `backward` inside a captured function isn't checked.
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
