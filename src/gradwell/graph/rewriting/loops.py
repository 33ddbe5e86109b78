"""`for`, `while` and comprehensions: run by Python, unrolled under a tensor's flag, or made graph loops."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from types import CellType, GeneratorType
from typing import Any

from gradwell.core.tensor import Tensor
from gradwell.graph.errors import refusal
from gradwell.graph.rewriting.branches import proceed
from gradwell.graph.rewriting.conditions import claim, negation
from gradwell.graph.rewriting.exits import ONWARD, Block, Exit
from gradwell.graph.rewriting.frames import Frame
from gradwell.graph.rewriting.graph_loops import GraphLoop
from gradwell.graph.rewriting.python_state import UNSET
from gradwell.graph.rewriting.scopes import Names
from gradwell.graph.rewriting.sequences import Counted, counted, has_symbolic_length

_LONG = 8  # a range with a tensor's `break` and more iterations left than this is tried as a graph loop
_MOST_UNROLLED = 256  # iterations that follow a tensor's `break`


def _iterate(body: Block, *item: Any) -> Exit:
    return (body(*item) or ONWARD).renamed("continue", "next")


def _counted_loop(
    frame: Frame, exit: Exit, items: Counted, body: Block, head: Names, done: int = 0
) -> GraphLoop:
    return GraphLoop(frame, exit, lambda at: _iterate(body, items.item(done + at)), head, items.length - done)


def _tried(frame: Frame, rehearse: Callable[[], GraphLoop]) -> GraphLoop | Exception:
    """A body may need a Python counter, as `layers[i]` does. Then it fails here, and can be unrolled."""
    try:
        return rehearse()
    except Exception as error:
        frame.fatal = None
        return error


def for_loop(frame: Frame, iterable: Any, body: Block, head: Names, end: Names) -> Exit:
    if has_symbolic_length(iterable):
        exit = _symbolic_for(frame, counted(iterable), body, head)
    else:
        exit = _python_for(frame, iterable, body, head)
    return Exit(exit.flags, exit.value, exit.live | {"end": end}).renamed("next", "end")


def _symbolic_for(frame: Frame, items: Counted, body: Block, head: Names) -> Exit:
    """A first iteration that is sure to run may be unlike the others, as when a state starts as None."""
    loop = _tried(frame, partial(_counted_loop, frame, ONWARD, items, body, head))
    if isinstance(loop, GraphLoop):
        return loop.record()
    if (items.length >= 1) is not True:
        raise loop
    exit = _iterate(body, items.item(0))
    return _counted_loop(frame, exit, items, body, head, 1).record() if "next" in exit.flags else exit


def _python_for(frame: Frame, iterable: Any, body: Block, head: Names) -> Exit:
    exit, iterator, unrolled, failure = ONWARD, iter(iterable), 0, None
    for done in itertools.count():
        if "next" not in exit.flags:
            break
        if exit.flags["next"] is True:
            item = next(iterator, UNSET)
        else:
            if not unrolled and isinstance(iterable, range | Tensor) and len(iterable) - done > _LONG:
                loop = _tried(frame, partial(_counted_loop, frame, exit, counted(iterable), body, head, done))
                if isinstance(loop, GraphLoop):
                    return loop.record()
                failure = loop
            if (unrolled := unrolled + 1) > _MOST_UNROLLED:
                raise failure or refusal(
                    f"a tensor's value ends this loop, and more than {_MOST_UNROLLED} iterations may follow.",
                    "Write it as a `while` loop or over a `range`, which can be one loop in the graph.",
                )
            item = _next_unseen(frame, iterator)
        if item is UNSET:
            break
        exit = proceed(frame, exit, partial(_iterate, body, item), head)() or ONWARD
    return exit


def _next_unseen(frame: Frame, iterator: Any) -> Any:
    """The next item of a loop that may have been left, which is right only if nothing else can tell."""
    before = frame.snapshot()
    item = next(iterator, UNSET)
    for slot in before.changes():
        raise refusal(
            f"this loop's iterator changes `{before.name(slot)}`, and a tensor's value ends the loop.",
            "Make a list of the items first.",
        )
    return item


def while_loop(frame: Frame, test: Callable[[], Any] | None, body: Block, head: Names, end: Names) -> Exit:
    """`test` is None for `while True`."""

    def tested() -> Exit:
        going = test() if test else True
        return Exit({"next": going, "end": negation(claim, going)}, live={"end": end})

    def iteration(_: Any = None) -> Exit:
        exit = _iterate(body)
        return proceed(frame, exit, tested, head)() or ONWARD if test else exit

    exit = tested()
    while exit.flags.get("next") is True:
        exit = iteration()
    if "next" not in exit.flags:
        return exit
    loop = _tried(frame, partial(GraphLoop, frame, exit, iteration, head))
    if isinstance(loop, GraphLoop):
        return loop.record()
    for _ in range(_MOST_UNROLLED):
        if test is None or "end" in exit.flags:  # Python alone will never end it
            break
        exit = proceed(frame, exit, iteration, head)() or ONWARD
        if "next" not in exit.flags:
            return exit
    raise loop


def after_loop(frame: Frame, exit: Exit, otherwise: Block | None, live: Names) -> Exit | None:
    """Land a loop's `break`, and run its `else` where it has run out."""
    exit = exit.renamed("break", "next")
    return proceed(frame, exit, otherwise, live, "end")() if otherwise else exit.renamed("end", "next")


def comprehend(frame: Frame, iterable: Any, over: Callable[[Any], Any], is_list: bool) -> Any:
    """`over(iterable)` is a comprehension. One of symbolic length is a loop that appends."""
    if not has_symbolic_length(iterable):
        return over(iterable)
    items = CellType([])
    cells = frame.cells | {"the comprehension": items}
    inner = Frame(cells, frozenset(), frozenset(cells))
    inner.given = frame.given

    def body(item: Any) -> None:
        items.cell_contents.extend(over([item]))

    with inner:
        _counted_loop(inner, ONWARD, counted(iterable), body, frozenset()).record()
    if not is_list and isinstance(items.cell_contents, Counted):
        items.cell_contents.stands_for = GeneratorType
    return items.cell_contents
