"""Refuses a named size that the model has fixed, since the file would run only at the size of the trace."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gradwell.deploy.errors import ExportError
from gradwell.graph.assumptions import Assumptions
from gradwell.graph.errors import Place
from gradwell.graph.symbols import Number, sorts_in, substitute, symbols_in

_FAR = 720_720 << 6  # a multiple of every usual stride and block
_FARTHEST_TRIED = 1024  # from the example, one by one


def refuse_fixed_sizes(assumptions: Assumptions) -> None:
    for _, problem, place in _fixed_sizes(assumptions):
        raise ExportError(problem, place)


def fixed_size(assumptions: Assumptions) -> str | None:
    """The name of the first that would be refused."""
    return next((size.name for size, _, _ in _fixed_sizes(assumptions)), None)


def _fixed_sizes(assumptions: Assumptions) -> Iterator[tuple[Number, str, Place | None]]:
    """Each size that the conditions leave one value or a few, with a message and the line that did it."""
    alone: dict[int, list[tuple[Number, Any]]] = defaultdict(list)  # the conditions on one size
    for number, value in assumptions.conditions.values():
        if sorts_in(number) != {"size"}:
            continue
        (size, *others), place = symbols_in(number).values(), assumptions.places[number.serial]
        if (
            type(value) is not bool
            and number is not size
            and _holds_near_examples_only(assumptions, number, value)
        ):
            names = " and ".join(repr(each.name) for each in (size, *others))
            problem = f"This needs the value of `{number!r}`, so it works only if the sizes give {value}"
            yield size, f"{problem}, as they did in the capture. Give {names} a fixed size.", place
        if not others:
            alone[size.serial].append((number, value))
            example = assumptions.values[size.serial]
            if not _allow_another(alone[size.serial], size, example):
                problem = (
                    f"This model works only if the size {size.name!r} is {example}, as it was in the capture."
                )
                yield size, f"{problem} Give that dimension a fixed size.", place


def _allow_another(conditions: list[tuple[Number, Any]], size: Number, example: int) -> bool:
    nearby = (example + sign * gap for gap in range(1, _FARTHEST_TRIED) for sign in (1, -1))
    return any(
        other >= 1
        and other != example
        and all(_holds(*each, {size.serial: other}) for each in conditions[::-1])
        for other in itertools.chain((2 * example, example + _FAR, 1), nearby)
    )


def _holds_near_examples_only(assumptions: Assumptions, number: Number, value: Any) -> bool:
    """A remainder, a ratio or a count of pieces keeps its value at far larger sizes, or down to 1."""
    examples = {serial: assumptions.values[serial] for serial in symbols_in(number)}
    return not any(
        _holds(number, value, {at: n * scale + shift for at, n in examples.items()})
        for scale, shift in ((0, 1), (1, _FAR), (_FAR, 0))
    )


def _holds(number: Number, value: Any, sizes: dict[int, int]) -> bool:
    with suppress(ArithmeticError, ValueError):
        return bool(substitute(number, sizes) == value)
    return False
