"""PyTorch's `compiler` names, by which a program speaks to `compile`."""

import functools
from collections.abc import Callable
from typing import Any

from gradwell.core.modes import modes, running_eagerly
from gradwell.graph.errors import refusal


def is_compiling() -> bool:
    """Whether this thread is capturing a graph."""
    return modes.capture is not None


def disable(
    fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None
) -> Any:
    """A decorator that keeps a function out of graphs. With `recursive`, what it calls runs eagerly too.

    There are no graph breaks, so a compiled function that calls it runs eagerly as a whole.
    """
    if fn is None:
        return functools.partial(disable, recursive=recursive, reason=reason)
    if hasattr(fn, "state_dict") or isinstance(fn, type):
        raise NotImplementedError("compiler.disable takes a function. Decorate the module's `forward`.")

    @functools.wraps(fn)
    def run(*arguments: Any, **keywords: Any) -> Any:
        if modes.capture:
            problem = f"`compiler.disable` keeps this call out of graphs{f' ({reason})' if reason else ''}."
            raise refusal(problem, "Make the call outside the captured function.")
        return (running_eagerly()(fn) if recursive else fn)(*arguments, **keywords)

    return run
