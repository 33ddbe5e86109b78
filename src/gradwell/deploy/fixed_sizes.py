"""Refuses a named size that the model has fixed, since the file would run only at the size of the trace."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gradwell.deploy.errors import ExportError
from gradwell.graph.assumptions import Assumptions
from gradwell.graph.symbols import Number, sorts_in, substitute, symbols_in

_FAR = 720_720 << 6  # a multiple of every usual stride and block


def refuse_fixed_sizes(assumptions: Assumptions) -> None:
    for number, size in _fixing(assumptions):
        value, place = assumptions.simplified(size), assumptions.places[number.serial]
        if not isinstance(value, Number):
            raise ExportError(
                f"This model works only if the size {size.name!r} is {value}, as it was in the capture. "
                "Give that dimension a fixed size.",
                place,
            )
        _, wanted = assumptions.conditions[number.serial]
        names = " and ".join(repr(each.name) for each in symbols_in(number).values())
        raise ExportError(
            f"This needs the value of `{number!r}`, so it works only if the sizes give {wanted}, as they did "
            f"in the capture. Give {names} a fixed size.",
            place,
        )


def fixed_size(assumptions: Assumptions) -> str | None:
    """The name of the first that would be refused."""
    return next((size.name for _, size in _fixing(assumptions)), None)


def _fixing(assumptions: Assumptions) -> Iterator[tuple[Number, Number]]:
    """The number of each condition that leaves a size one value or a few, with that size."""
    for number, value in assumptions.conditions.values():
        if sorts_in(number) != {"size"}:
            continue
        sizes = symbols_in(number).values()
        if value is True and number.operation == "eq":
            yield from ((number, x) for x in sizes if not isinstance(assumptions.simplified(x), Number))
        elif type(value) is not bool and (
            number.operation == "size" or _holds_near_examples_only(assumptions, number, value)
        ):
            yield from ((number, size) for size in sizes)


def _holds_near_examples_only(assumptions: Assumptions, number: Number, value: Any) -> bool:
    """A remainder, a ratio or a count of pieces keeps its value at far larger sizes, or down to 1."""
    examples = {serial: assumptions.values[serial] for serial in symbols_in(number)}
    for scale, shift in ((0, 1), (1, _FAR), (_FAR, 0)):
        with suppress(ArithmeticError, ValueError):
            if substitute(number, {at: n * scale + shift for at, n in examples.items()}) == value:
                return False
    return True
