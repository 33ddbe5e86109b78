"""`gw.print`."""

from __future__ import annotations

import builtins
from functools import partial
from typing import Any

from gradwell.compiler.source import HOST_FUNCTIONS
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.graph import texts


def print(
    *values: Any, sep: str | None = " ", end: str | None = "\n", file: Any = None, flush: bool = False
) -> None:
    """Python's `print`, at every call of a captured function, and with the values that its tensors then have.

    An f-string shows those values too, where it is written in a call that is spelled `gw.print(...)`.

    >>> gw.print("twice", gw.tensor([1, 2]) * 2)
    twice tensor([2, 4])
    """
    show = partial(builtins.print, sep=sep, end=end, file=file, flush=flush)
    if not modes.capture:
        return show(
            *texts.map_values(lambda each: each.detach() if isinstance(each, Tensor) else each, values)
        )
    for value in values:
        texts.require_true_text(value)
    return texts.call_when_run(show, values, "print")


HOST_FUNCTIONS.add(print)  # in a kernel it is the kernel's own `print`
