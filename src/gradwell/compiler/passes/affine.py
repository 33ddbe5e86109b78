"""Integers as sums of multiples of other values, and from that the range of an index over its loops."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, known
from gradwell.compiler.ir import Value
from gradwell.compiler.types import int64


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
        self._natural = {
            size: True for each in statements if isinstance(each, ir.Locate) for size in each.shape
        }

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
        """Whether it can't be negative, short of wrapping around."""
        if value not in self._natural:
            self._natural[value] = self._find_natural(value)
        return self._natural[value]

    def _find_natural(self, value: Value) -> bool:
        if known(value) is not None:
            return known(value) >= 0
        if loop := self.loops.get(value):
            return self.is_natural(loop.start) and self.is_natural(loop.step)
        name, operands = self.operation(value)
        if name in ("max", "mod"):
            return any(map(self.is_natural, operands if name == "max" else operands[1:]))
        if name in ("add", "mul", "floordiv", "min") and all(map(self.is_natural, operands)):
            return True
        least = self.extreme(self.form(value), self.loops, highest=False) if name in ("add", "sub") else None
        return (
            least is not None
            and least.constant >= 0
            and all(c > 0 and v is not value and self.is_natural(v) for v, c in least.terms.items())
        )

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
