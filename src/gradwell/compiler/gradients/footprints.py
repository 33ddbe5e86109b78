"""Which part of each array a kernel can touch, as a function of its integer arguments.

A step of a simulation reads `u[t - 1]` and `u[t]`. Keeping those alone makes T steps cost T slices.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Sequence
from functools import reduce
from typing import Any

from gradwell.compiler import ir
from gradwell.compiler.ir import Value
from gradwell.compiler.passes.affine import Affine, Integers


class Undecided(Exception):
    """The numbers are symbols of a graph, whose order isn't known."""


def _ordered(a: Any, b: Any) -> tuple[Any, Any]:
    if (a <= b) is True or (b <= a) is True:
        return (a, b) if (a <= b) is True else (b, a)
    raise Undecided


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "floordiv", "mod")},
    "min": lambda a, b: _ordered(a, b)[0],
    "max": lambda a, b: _ordered(a, b)[1],
}

Formula = Callable[[Sequence[Any]], Any]  # takes a value for each of the kernel's parameters
Ranges = dict[int, Callable[[Sequence[Any]], tuple[Any, Any]]]  # by axis: the lowest and the highest index


class Footprints:
    def __init__(self, body: ir.Block) -> None:
        self._integers = integers = Integers(body)
        self._positions = {value: at for at, value in enumerate(body.parameters)}
        self._formulas: dict[Value, Formula | None] = {}
        self._changing = {each for each in ir.defined_in(body) if self._formula(each) is None}
        accesses = [each for each in ir.walk(body) if isinstance(each, ir.Access)]
        self.read = {each.buffer for each in accesses if isinstance(each, ir.Load)}
        self.written = {each.buffer for each in accesses if not isinstance(each, ir.Load)}
        # A private copy stands for the array that it was filled from.
        loads = {
            each.result: each.buffer
            for each in accesses
            if isinstance(each, ir.Load) and not integers.place_of(each)
        }
        copies = {
            each.buffer: loads[each.value]
            for each in accesses
            if isinstance(each, ir.Store) and not integers.place_of(each) and each.value in loads
        }
        self._places = [
            (copies.get(each.buffer, each.buffer), place)
            for each in accesses
            if (place := integers.place_of(each))
        ]

    def _formula(self, value: Value) -> Formula | None:
        if isinstance(value, ir.Constant):
            return lambda _: value.value
        if value in self._positions:
            return operator.itemgetter(self._positions[value])
        if value not in self._formulas:
            name, operands = self._integers.operation(value)
            parts = [part for each in operands if name in _OPERATIONS and (part := self._formula(each))]
            is_known = parts and len(parts) == len(operands)
            self._formulas[value] = (
                (lambda given: _OPERATIONS[name](*[part(given) for part in parts])) if is_known else None
            )
        return self._formulas[value]

    def _depends(self, value: Value, arguments: Container[Value]) -> bool:
        return value in arguments or any(
            self._depends(each, arguments) for each in self._integers.operation(value)[1]
        )

    def ranges(self, buffer: Value, arguments: Container[Value]) -> Ranges:
        """For the axes along which the indices move with one of these parameters."""
        places, found = [place for each, place in self._places if each is buffer], {}
        for axis in range(len(places[0].indices) if places else 0):
            ranges = [self._integers.range_of(place.indices[axis], self._changing) for place in places]
            lows, highs = ([each[end] for each in ranges if each] for end in (0, 1))
            if all(ranges) and any(self._depends(term, arguments) for low in lows for term in low.terms):
                found[axis] = self._hull(lows, highs)
        return found

    def _hull(
        self, lows: Sequence[Affine], highs: Sequence[Affine]
    ) -> Callable[[Sequence[Any]], tuple[Any, Any]]:
        def extreme(forms: Sequence[Affine], name: str) -> Formula:
            constants: dict[frozenset[tuple[Value, int]], int] = {}
            for form in forms:
                terms = frozenset(form.terms.items())
                constants[terms] = _OPERATIONS[name](constants.get(terms, form.constant), form.constant)
            sums = [
                (constant, [(formula, n) for term, n in terms if (formula := self._formula(term))])
                for terms, constant in constants.items()
            ]
            return lambda given: reduce(
                _OPERATIONS[name],
                [sum([n * f(given) for f, n in terms], constant) for constant, terms in sums],
            )

        low, high = extreme(lows, "min"), extreme(highs, "max")
        return lambda given: (low(given), high(given))
