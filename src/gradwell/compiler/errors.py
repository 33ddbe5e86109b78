"""Errors that point at a line of a kernel."""

import linecache
import os

from gradwell.compiler.ir import Position


class KernelError(Exception):
    """A kernel can't be compiled. The message shows the line, and how to repair it."""


class Unsupported(Exception):
    """Raised where no source position is at hand; the front end turns it into a `KernelError`."""

    def __init__(self, problem: str, repair: str = "") -> None:
        super().__init__(problem)
        self.problem = problem
        self.repair = repair


def describe(position: Position, problem: str, repair: str = "") -> str:
    """The problem with its file and line, the source text underlined, and then the repair."""
    lines = [f"{os.path.basename(position.file)}:{position.line} in `{position.function}`: {problem}"]
    source = linecache.getline(position.file, position.line).rstrip().encode()
    if source:
        indent = len(source) - len(source.lstrip())
        before = source[indent : position.column].decode(errors="ignore")
        marked = source[position.column : position.end_column or None].decode(errors="ignore")
        lines += ["        " + source.decode().lstrip(), " " * (8 + len(before)) + "^" * len(marked)]
    return "\n".join([*lines, repair] if repair else lines)
