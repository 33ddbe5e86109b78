"""How the tools meet captured functions."""

from collections.abc import Iterator
from contextlib import contextmanager

from gradwell.core.modes import modes, running_eagerly
from gradwell.graph.errors import refusal


@contextmanager
def run_eagerly() -> Iterator[None]:
    """Inside, on this thread, captured functions run line by line, so `pdb` stops in them and sees values."""
    with running_eagerly():
        yield


def require_no_capture(tool: str) -> None:
    if modes.capture:
        raise refusal(
            f"`{tool}` can't start inside a captured function, where tensors have no values yet.",
            "Put it around the call.",
        )
