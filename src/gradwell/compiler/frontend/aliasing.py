"""Which lists, vecs and mats may be one object, as they would be in Python.

The front end never changes a value: `v[0] = x` gives `v` a new one. That is Python's meaning as long as
nothing else reads the old one. So each has `origins`, a token for each place where it may have been made,
and a variable that shares a token with the one that changes becomes an error to read.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gradwell.compiler.errors import Unsupported
from gradwell.compiler.frontend.values import OUTSIDE, RESULT, Closure, Frame, Unset, kind_of, origins_of

_COPY = "Give it a copy of its own first: `v = v.copy()`, or `list(v)` for a list."
STALE = Unset("may be the same object as one whose component has been assigned since.", _COPY)


def _lists(tree: Any, frames: Sequence[Frame]) -> Iterator[list[Any]]:
    if isinstance(tree, list):
        yield tree
    if isinstance(tree, tuple | list):
        for part in tree:
            yield from _lists(part, frames)
    elif isinstance(tree, Closure):
        captured = () if tree.frame in frames else tree.frame.variables.values()
        yield from _lists((*tree.defaults.values(), *captured), [*frames, tree.frame])


def prepare_change(frames: Sequence[Frame], name: str, changed: list[Any]) -> None:
    """Before an item of `changed` is assigned through a variable of the last frame."""
    origins = origins_of(changed)
    if origins >= OUTSIDE:
        raise Unsupported(
            f"this {kind_of(changed)} comes from outside the kernel, so it can't change.", _COPY
        )
    for frame in frames:
        for other, value in frame.variables.items():
            shared = [origins & origins_of(each) for each in _lists(value, frames)]
            # A run-time index picks among several of the variable's own lists. Each may be there once.
            allowed = len(origins) if frame is frames[-1] and other == name else 0
            # The result is set only on paths that assign nothing more.
            if other == RESULT or sum(map(len, shared)) <= allowed:
                continue
            if frame is not frames[-1] or other == name:
                raise Unsupported(f"this would also change `{other}` in `{frame.function}`.", _COPY)
            frame.variables[other] = STALE


def overlaps(carried: Iterable[Any], frames: Sequence[Frame], others: Iterable[Any]) -> list[bool]:
    """For each list that a loop carries and each list in sight, whether they may be one."""
    own = [origins_of(each) for each in _lists(tuple(carried), frames)]
    if not own:
        return []
    in_sight = (*others, *(value for frame in frames[:-1] for value in frame.variables.values()))
    everything = [*own, OUTSIDE, *map(origins_of, _lists(in_sight, frames))]
    return [not a.isdisjoint(b) for a in own for b in everything]
