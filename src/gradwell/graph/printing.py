"""`gw.print`."""

from __future__ import annotations

import builtins
from typing import Any

from gradwell.compiler.source import HOST_FUNCTIONS
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.graph import ir
from gradwell.graph.nests import leaves, map_leaves
from gradwell.graph.symbols import Number


def print(
    *values: Any, sep: str | None = " ", end: str | None = "\n", file: Any = None, flush: bool = False
) -> None:
    """Python's `print`, at every call of a captured function, and with the values that its tensors then have.

    >>> gw.print("twice", gw.tensor([1, 2]) * 2)
    twice tensor([2, 4])
    """

    def is_plain(value: Any) -> bool:
        return not isinstance(value, tuple | list | dict)

    def varies(leaf: Any) -> bool:
        return isinstance(leaf, Tensor | Number)

    operands = [leaf for leaf in leaves(values, is_plain) if varies(leaf)]
    template = map_leaves(lambda leaf: _HOLE if varies(leaf) else leaf, values, is_plain)

    def show(*found: Any) -> None:
        remaining = iter(found)
        filled = map_leaves(lambda leaf: next(remaining) if leaf is _HOLE else leaf, template, is_plain)
        builtins.print(*filled, sep=sep, end=end, file=file, flush=flush)

    if modes.capture:
        show.__name__ = "print"
        modes.capture.add(ir.Host(show, tuple(map(modes.capture.operand, operands))))
    else:
        show(*[each.detach() if isinstance(each, Tensor) else each for each in operands])


_HOLE = object()
HOST_FUNCTIONS.add(print)  # in a kernel it is the kernel's own `print`
