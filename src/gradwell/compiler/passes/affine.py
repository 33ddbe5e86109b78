"""What is known of a kernel's integers before it runs.

- An `Affine` is a sum of multiples of other values, which gives the range of an index over its loops.
- An `Interval` has the least and the greatest number that a value can be. Bounds checks are dropped on its
  word, so it allows for arithmetic that wraps around.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, known
from gradwell.compiler.ir import Value
from gradwell.compiler.types import int64

_MOST_ITEMS = 1 << 48  # no axis is longer, and no loop lives to run more often

# Each is least and greatest where its operands are.
_MONOTONIC: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
}


class Interval(NamedTuple):
    low: int
    high: int


_ANY = Interval(-(2**63), 2**63 - 1)


def _unless_it_wraps(*ends: int) -> Interval:
    return Interval(min(ends), max(ends)) if _ANY.low <= min(ends) and max(ends) <= _ANY.high else _ANY


@dataclass(frozen=True)
class Affine:
    constant: int = 0
    terms: Mapping[Value, int] = field(default_factory=dict)  # each with its coefficient, which isn't 0

    def plus(self, other: Affine, times: int = 1) -> Affine:
        terms = {
            v: self.terms.get(v, 0) + times * other.terms.get(v, 0) for v in {**self.terms, **other.terms}
        }
        return Affine(self.constant + times * other.constant, {v: c for v, c in terms.items() if c})

    def without(self, value: Value) -> Affine:
        return Affine(self.constant, {v: c for v, c in self.terms.items() if v is not value})

    def emit(self, builder: Builder, copies: Mapping[Value, Value] | None = None) -> Value:
        total: Value = builder.constant(0)
        for value, coefficient in self.terms.items():
            term = builder.compute("mul", (copies or {}).get(value, value), builder.constant(coefficient))
            total = builder.compute("add", total, term)
        return builder.compute("add", total, builder.constant(self.constant))


class Integers:
    """What can be told about the integers of a block from the statements that define them."""

    def __init__(self, block: ir.Block) -> None:
        statements = list(ir.walk(block))
        self.definitions = {value: each for each in statements for value in ir.results_of(each)}
        self.loops = {each.body.parameters[0]: each for each in statements if isinstance(each, ir.For)}
        self._forms: dict[Value, Affine] = {}
        sizes = [size for each in statements if isinstance(each, ir.Locate) for size in each.shape]
        self._intervals = {size: Interval(0, _MOST_ITEMS) for size in sizes if known(size) is None}

    def operation(self, value: Value) -> tuple[str, tuple[Value, ...]]:
        """What computes an int64. Narrower integers wrap, and so tell nothing."""
        made = self.definitions.get(value)
        if isinstance(made, ir.Compute) and value.type is int64:
            return made.operation, made.operands
        return "", ()

    def form(self, value: Value) -> Affine:
        if value not in self._forms:
            self._forms[value] = self._find_form(value)
        return self._forms[value]

    def _find_form(self, value: Value) -> Affine:
        if known(value) is not None:
            return Affine(known(value))
        match self.operation(value):
            case "add" | "sub" as name, (left, right):
                return self.form(left).plus(self.form(right), 1 if name == "add" else -1)
            case "neg", (operand,):
                return Affine().plus(self.form(operand), -1)
            case "mul", (left, right) if known(left) is not None or known(right) is not None:
                factor, other = (left, right) if known(left) is not None else (right, left)
                return Affine().plus(self.form(other), known(factor))
        return Affine(0, {value: 1})

    def is_natural(self, value: Value) -> bool:
        """Whether it can't be negative."""
        return self.interval(value).low >= 0

    def interval(self, value: Value) -> Interval:
        if value not in self._intervals:
            found = self._find_interval(value)
            if found.low < 0 and found != _ANY and self._stays_natural(value):
                found = Interval(0, found.high)
            self._intervals[value] = found
        return self._intervals[value]

    def _find_interval(self, value: Value) -> Interval:
        if known(value) is not None:
            return Interval(known(value), known(value))
        if loop := self.loops.get(value):
            return self._interval_of_index(loop)
        name, operands = self.operation(value)
        if name == "cast" and (source := operands[0].type).is_integer:
            return _unless_it_wraps(int(source.lowest), int(source.highest))
        if name not in (*_MONOTONIC, "mod", "floordiv"):
            return _ANY
        left, right = map(self.interval, operands)
        if name in _MONOTONIC:
            return _unless_it_wraps(*[_MONOTONIC[name](a, b) for a in left for b in right])
        if right.low < 0 or (name == "floordiv" and left.low < 0):
            return _ANY
        return Interval(0, right.high if name == "mod" else left.high)

    def _interval_of_index(self, loop: ir.For) -> Interval:
        start, stop, step = map(self.interval, (loop.start, loop.stop, loop.step))
        lowest = max(stop.low + 1, start.low + _MOST_ITEMS * step.low)
        highest = min(stop.high - 1, start.high + _MOST_ITEMS * step.high)
        rising, falling = Interval(start.low, highest), Interval(lowest, start.high)
        if step.low >= 0 or step.high <= 0:
            return rising if step.low >= 0 else falling
        return _unless_it_wraps(*rising, *falling)

    def _stays_natural(self, value: Value) -> bool:
        """Whether its loops' bounds keep a sum from going below 0, as with `n - 1 - i` in `range(n)`."""
        is_sum = self.operation(value)[0] in ("add", "sub")
        least = self.extreme(self.form(value), self.loops, highest=False) if is_sum else None
        if least is None or not all(c > 0 and self.is_natural(v) for v, c in least.terms.items()):
            return False
        most = least.constant + sum(c * self.interval(v).high for v, c in least.terms.items())
        return least.constant >= 0 and most <= _ANY.high  # or else a loop's bound may have wrapped

    def extreme(self, form: Affine, changing: Container[Value], highest: bool) -> Affine | None:
        """A bound that has none of the changing values in it. There is one if they are loops' indices."""
        while value := next((each for each in form.terms if each in changing), None):
            loop, coefficient = self.loops.get(value), form.terms[value]
            if loop is None or not (step := known(loop.step)):
                return None
            last = self.form(loop.stop).plus(Affine(-1 if step > 0 else 1))
            end = last if ((coefficient > 0) == highest) == (step > 0) else self.form(loop.start)
            form = form.without(value).plus(end, coefficient)
        return form

    def range_of(self, index: Value, changing: Container[Value]) -> tuple[Affine, Affine] | None:
        low, high = (self.extreme(self.form(index), changing, highest) for highest in (False, True))
        return None if low is None or high is None else (low, high)

    def place_of(self, access: ir.Load | ir.Store | ir.Accumulate) -> ir.Locate | None:
        """Where an access is in its array. An access to a flat buffer has no such place."""
        made = self.definitions.get(access.offset)
        return made if isinstance(made, ir.Locate) else None
