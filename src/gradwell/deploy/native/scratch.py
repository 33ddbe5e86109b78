"""An upper bound on the scratch that a kernel's call takes, as an expression in the named sizes.

It is interval arithmetic on the kernel's IR, whose ends are expressions. An argument is exact, a loop's index
lies within its range, and what comes from memory could be anything. Only what leads to a size of scratch is
worked out, and a kernel that sizes its scratch by data must clamp that size to show a bound.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from gradwell.compiler import ir
from gradwell.compiler.backend.entry import ALIGNMENT
from gradwell.compiler.builder import known
from gradwell.compiler.types import int64
from gradwell.deploy.native.facts import Facts
from gradwell.graph.symbols import OPERATIONS, Number, identity, kind_of, sorts_in, unsimplified


class Interval(NamedTuple):
    """Each end is an integer, which may be an expression, or an infinity."""

    low: Any
    high: Any

    @property
    def is_exact(self) -> bool:
        return identity(self.low) == identity(self.high)


_ANY, _EITHER = Interval(-math.inf, math.inf), Interval(0, 1)


def is_infinite(end: Any) -> bool:
    return type(end) is float


def interval_of(argument: Any) -> Interval:
    """What is known of a kernel's argument from the sizes alone."""
    is_integer = isinstance(argument, int) and kind_of(argument) is not float
    return Interval(argument + 0, argument + 0) if is_integer and sorts_in(argument) <= {"size"} else _ANY


class Ends:
    """Arithmetic on the ends of intervals, simplified by the facts. It never divides by less than 1."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts

    def at_most(self, a: Any, b: Any) -> bool:
        """False if that isn't certain."""
        if is_infinite(a) or is_infinite(b):
            return (is_infinite(a) and a < 0) or (is_infinite(b) and b > 0)
        return self._facts.range(b - a)[0] >= 0

    def least(self, a: Any, b: Any) -> Any:
        return a if self.at_most(a, b) else b if self.at_most(b, a) else unsimplified("min", a, b)

    def most(self, a: Any, b: Any) -> Any:
        return b if self.at_most(a, b) else a if self.at_most(b, a) else unsimplified("max", a, b)

    def add(self, a: Any, b: Any) -> Any:
        return a if is_infinite(a) else b if is_infinite(b) else a + b

    def times(self, a: Any, b: Any) -> Any:
        """Neither may be negative."""
        if "0" in (identity(a), identity(b)):
            return 0
        return math.inf if is_infinite(a) or is_infinite(b) else a * b

    def divide(self, operation: str, a: Any, b: Any) -> Any:
        if is_infinite(a):
            return a
        if is_infinite(b := self.most(b, 1)):
            return 0 if self.at_most(0, a) else -1
        if isinstance(a, Number) or isinstance(b, Number):
            return a if (operation, identity(b)) == ("floordiv", "1") else unsimplified(operation, a, b)
        return OPERATIONS[operation](a, b)


class ScratchBound:
    def __init__(self, function: ir.Function) -> None:
        self.function = function
        self.sources: dict[ir.Value, ir.Statement] = {}
        self.requests: dict[ir.Block, list[ir.Statement]] = {}  # the statements that take any scratch
        for each in (*function.subroutines, function):
            self._survey(each.body)

    def _survey(self, block: ir.Block) -> None:
        self.requests[block] = []
        for statement in block.statements:
            self.sources.update(dict.fromkeys(ir.results_of(statement), statement))
            if isinstance(statement, ir.For):
                self.sources[statement.body.parameters[0]] = statement
            for inner in (blocks := ir.blocks_of(statement)):
                self._survey(inner)
            if isinstance(statement, ir.Invoke):
                blocks = (self.function.subroutines[statement.subroutine].body,)
            if isinstance(statement, ir.Allocate) or any(self.requests[inner] for inner in blocks):
                self.requests[block].append(statement)

    def bytes_for(self, arguments: Sequence[Interval], facts: Facts) -> Any:
        """Infinity, if there is no bound to be seen."""
        body = self.function.body
        return _Walk(self, Ends(facts), dict(zip(body.parameters, arguments))).peak(body)


class _Walk:
    def __init__(self, kernel: ScratchBound, ends: Ends, found: dict[ir.Value, Interval]) -> None:
        self._kernel, self._ends, self._found = kernel, ends, found

    def peak(self, block: ir.Block) -> Any:
        """Scratch is a stack, and each block gives its own back."""
        ends, held, peak = self._ends, 0, 0
        for statement in self._kernel.requests[block]:
            if isinstance(statement, ir.Allocate):
                held = ends.add(held, self._bytes(statement))
            else:
                peak = ends.most(peak, ends.add(held, self._inner_peak(statement)))
        return ends.most(peak, held)

    def _bytes(self, request: ir.Allocate) -> Any:
        assert request.result.type.pointee is not None
        size = self._ends.times(
            self._ends.most(self[request.count].high, 0), request.result.type.pointee.itemsize
        )
        return size + -size % ALIGNMENT if type(size) is int else self._ends.add(size, ALIGNMENT)

    def _inner_peak(self, statement: ir.Statement) -> Any:
        if isinstance(statement, ir.Invoke):
            body = self._kernel.function.subroutines[statement.subroutine].body
            given = dict(zip(body.parameters, map(self.__getitem__, statement.arguments)))
            return _Walk(self._kernel, self._ends, given).peak(body)
        peaks = [*map(self.peak, ir.blocks_of(statement))]
        if isinstance(statement, ir.If):
            peaks = self._taken(statement.condition, *peaks)
        return reduce(self._ends.most, peaks, 0)

    def _taken(self, condition: ir.Value, then: Any, otherwise: Any) -> list[Any]:
        return {(1, 1): [then], (0, 0): [otherwise]}.get(self[condition], [then, otherwise])

    def __getitem__(self, value: ir.Value) -> Interval:
        if value not in self._found:
            self._found[value] = self._interval(value)
        found = self._found[value]
        return _EITHER if value.type.is_bool and {*map(type, found)} != {int} else found

    def _interval(self, value: ir.Value) -> Interval:
        if value.type is not int64 and not (value.type.is_bool and not value.type.is_vector):
            return _ANY
        if (number := known(value)) is not None:
            return Interval(int(number), int(number))
        match self._kernel.sources.get(value):
            case ir.Compute(operation="select", operands=(condition, *sides)):
                return self._joined(self._taken(condition, *sides))
            case ir.Compute(operation=operation, operands=operands):
                return self._computed(operation, [*map(self.__getitem__, operands)], value.type.is_bool)
            case ir.If(condition=condition, then=then, otherwise=otherwise, results=results):
                at = results.index(value)
                return self._joined(self._taken(condition, then.results[at], otherwise.results[at]))
            case ir.For(start=start, stop=stop, step=step, body=body) if value is body.parameters[0]:
                first, last = self[start], self[stop]
                if self._ends.at_most(0, self[step].low):
                    return Interval(first.low, self._ends.add(last.high, -1))
                return self._joined([start, stop])
        return _ANY

    def _joined(self, values: Sequence[ir.Value]) -> Interval:
        lows, highs = zip(*map(self.__getitem__, values))
        return Interval(reduce(self._ends.least, lows), reduce(self._ends.most, highs))

    def _computed(self, operation: str, operands: list[Interval], is_truth: bool) -> Interval:
        ends = self._ends
        match operation, operands:
            case "lt" | "le" | "eq" | "ne", [a, b]:
                return self._compared(operation, a, b)
            case "cast", [a]:
                return self._compared("ne", a, Interval(0, 0)) if is_truth else a
            case "not", [a] if is_truth:
                return Interval(1 - a.high, 1 - a.low)
            case "and" | "or", [a, b] if is_truth:
                return Interval(*map(min if operation == "and" else max, a, b))
            case "or", [a, b] if {*map(type, (*a, *b))} == {int} and a.is_exact and b.is_exact:
                return Interval(a.low | b.low, a.low | b.low)
            case "or", [a, b]:  # a negative operand makes it negative, but no lower than that operand
                high = ends.add(ends.most(a.high, 0), ends.most(b.high, 0))
                return Interval(ends.least(a.low, b.low), high)
            case "add", [a, b]:
                return Interval(*map(ends.add, a, b))
            case "sub", [a, b]:
                return Interval(*map(ends.add, a, _negated(b)))
            case "neg", [a]:
                return _negated(a)
            case "min" | "minimum", [a, b]:
                return Interval(*map(ends.least, a, b))
            case "max" | "maximum", [a, b]:
                return Interval(*map(ends.most, a, b))
            case "mul", [a, b]:
                return self._product(a, b)
            case "floordiv" | "mod", [a, b]:
                return self._division(operation, a, b)
        return _ANY

    def _compared(self, operation: str, a: Interval, b: Interval) -> Interval:
        ends = self._ends
        below, above = (ends.at_most(ends.add(x.high, 1), y.low) for x, y in ((a, b), (b, a)))
        not_above, not_below = ends.at_most(a.high, b.low), ends.at_most(b.high, a.low)
        equal, unequal = not_above and not_below, below or above
        holds, fails = {
            "lt": (below, not_below),
            "le": (not_above, above),
            "eq": (equal, unequal),
            "ne": (unequal, equal),
        }[operation]
        return _EITHER if holds == fails else Interval(int(holds), int(holds))

    def _product(self, a: Interval, b: Interval) -> Interval:
        ends = self._ends
        if a.is_exact and b.is_exact:
            return Interval(a.low * b.low, a.low * b.low)
        if ends.at_most(0, a.low) and ends.at_most(0, b.low):
            return Interval(*map(ends.times, a, b))
        (a_up, a_down), (b_up, b_down) = ((ends.most(x.high, 0), ends.most(-x.low, 0)) for x in (a, b))
        low = -ends.most(ends.times(a_up, b_down), ends.times(a_down, b_up))
        return Interval(low, ends.most(ends.times(a_up, b_up), ends.times(a_down, b_down)))

    def _division(self, operation: str, a: Interval, b: Interval) -> Interval:
        """Sizes are divided by sizes, so the divisor is taken to be positive."""
        ends = self._ends
        if a.is_exact and b.is_exact:
            return Interval(*[ends.divide(operation, a.low, b.low)] * 2)
        if operation == "mod":
            high = ends.add(ends.most(b.high, 1), -1)
            return Interval(0, ends.least(high, a.high) if ends.at_most(0, a.low) else high)
        low = (a.low, b.high) if ends.at_most(0, a.low) else (ends.least(a.low, 0), b.low)
        return Interval(ends.divide(operation, *low), ends.divide(operation, ends.most(a.high, 0), b.low))


def _negated(a: Interval) -> Interval:
    return Interval(-a.high, -a.low)
