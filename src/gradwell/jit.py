"""PyTorch's names for `gw.function`."""

from typing import Any

from gradwell.core.modes import modes
from gradwell.graph.function import function


def script(obj: Any, *, example_inputs: Any = None) -> Any:
    """`gw.function(obj)`. It captures at the first call, so it needs no examples."""
    return function(obj)


def is_tracing() -> bool:
    """Whether this thread is capturing a graph."""
    return modes.capture is not None


def is_scripting() -> bool:
    """False: a captured function is ordinary Python, and needs no path for TorchScript's sake."""
    return False


def export(fn: Any) -> Any:
    """The method as it is, since a captured module keeps all of its methods."""
    return fn


def trace(func: Any, example_inputs: Any = None, *, check_trace: bool = True, strict: bool = True) -> Any:
    """`gw.function(func)`. Unlike PyTorch's, it keeps the control flow, so there is nothing to check."""
    return function(func)
