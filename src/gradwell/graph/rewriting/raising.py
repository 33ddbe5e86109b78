"""Errors on a path that is traced now and may not be taken later."""

from __future__ import annotations

import dis
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from gradwell.core.modes import modes
from gradwell.graph import control, texts
from gradwell.graph.errors import CaptureError, Place, asks_as_user, refusal
from gradwell.graph.rewriting.exits import ONWARD, Block, Exit

# For each `try` that is open, a function that gives the types it catches.
handlers: ContextVar[tuple[Callable[[], Any], ...]] = ContextVar("handlers", default=())

_MADE_OF = "_made_of"  # on an error that shows values of the graph: what made it, and the arguments
_TRACED = "This was raised while capturing a path that a tensor's value decides whether to take."


def place_of(error: BaseException) -> Place | None:
    """The innermost line of the user's that an error came through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if asks_as_user(frame):
            return Place(frame.f_code.co_filename, line, frame.f_code.co_name)
    return None


def ends_the_capture(error: BaseException | None) -> bool:
    """Whether an error is one that the eager run might not raise, so that no handler may see it."""
    return isinstance(error, CaptureError) or _TRACED in getattr(error, "__notes__", ())


def _is_users_raise(error: Exception) -> bool:
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    return (
        last is not None
        and asks_as_user(last.tb_frame)
        and dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
    )


def make_error(make: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """The call after a `raise`. If it takes values of the graph, it is made again when that raises."""
    error = modes.capture.converted(make)(*map(texts.preview, arguments), **keywords)
    if isinstance(error, Exception) and texts.varying(arguments):
        vars(error)[_MADE_OF] = partial(make, **keywords), arguments
    return error


def _raise_when_run(error: Exception, unless: Any) -> None:
    if _MADE_OF not in vars(error):
        return control.require(unless, lambda: error.with_traceback(None))
    (make, arguments), notes = vars(error)[_MADE_OF], error.__notes__

    def remake(*values: Any) -> Any:
        error = make(*values)
        error.__notes__ = list(notes)
        return error

    def fail() -> dict[str, Any]:
        texts.call_when_run(remake, arguments, "raise")
        return {}

    control.branch(unless, dict, fail)


def attempt(block: Block, unless: Any = False) -> Exit:
    """Trace a block. If it ends in the user's `raise`, the graph raises there, unless a condition holds."""
    try:
        return block() or ONWARD
    except CaptureError:
        raise
    except RecursionError as error:
        problem = "a tensor's value decides how deep this recursion goes."
        raise refusal(problem, "Write it as a `while` loop.", place_of(error)) from None
    except Exception as error:
        if any(isinstance(error, caught()) for caught in handlers.get()):
            raise refusal(
                f"a tensor's value decides whether this {type(error).__name__} is raised, and a graph "
                "can't catch it.",
                "Test for the case with `if`, in place of `try` and `except`.",
                place_of(error),
            ) from error
        note = f"Raised at {place_of(error)}." if _is_users_raise(error) else _TRACED
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)
        if note is _TRACED:
            raise
        raised = error
    _raise_when_run(raised, unless)
    return Exit({}, raised)
