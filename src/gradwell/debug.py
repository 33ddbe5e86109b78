"""Tools for finding out what a model does."""

from collections.abc import Iterator
from contextlib import contextmanager

from gradwell.core.modes import modes


@contextmanager
def run_eagerly() -> Iterator[None]:
    """Inside, on this thread, captured functions run line by line, so `pdb` stops in them and sees values."""
    before, modes.runs_eagerly = modes.runs_eagerly, True
    try:
        yield
    finally:
        modes.runs_eagerly = before
