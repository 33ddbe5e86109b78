"""PyTorch's names for `gw.function`."""

from typing import Any

from gradwell.graph.function import function


def script(obj: Any, *, example_inputs: Any = None) -> Any:
    """`gw.function(obj)`. It captures at the first call, so it needs no examples."""
    return function(obj)


def trace(func: Any, example_inputs: Any = None, *, check_trace: bool = True, strict: bool = True) -> Any:
    """`gw.function(func)`. Unlike PyTorch's, it keeps the control flow, so there is nothing to check."""
    return function(func)
