"""Turns each `Locate` into arithmetic and bounds checks, with as few checks in a vector loop as can be.

A lanes loop is split. In its interior, every index that moves with the lanes is known to be in range, so it
needs neither a check nor Python's wrapping, and consecutive elements are one load. There `(j + 1) % n` and
`min(j + 1, n - 1)` are plain `j + 1` too. The iterations at the edges run one by one, with every check.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, known
from gradwell.compiler.copier import Copier
from gradwell.compiler.ir import Value
from gradwell.compiler.passes.affine import Affine, Integers
from gradwell.compiler.passes.hoist import hoist
from gradwell.compiler.types import boolean, int64, uint64

# With larger values or coefficients, working out the interior could overflow. The edges then take everything.
_LARGEST_TERM, _LARGEST_COEFFICIENT = 1 << 40, 1 << 16


@dataclass
class _Interior:
    """The iterations in which each of `conditions` is 0 or more."""

    conditions: list[Affine] = field(default_factory=list)
    inside: set[tuple[Value, Value]] = field(default_factory=set)  # an index, and the size that it is below
    plain: dict[Value, Value] = field(default_factory=dict)  # a wrapped or clamped value, and its operand


def lower_indexing(function: ir.Function) -> ir.Function:
    if not any(isinstance(each, ir.Locate) for each in ir.walk(function.body)):
        return function
    function = hoist(function)  # so that what a loop doesn't change is defined before it
    return _Lowering(function.body).function(function)


def _is_small(form: Affine) -> bool:
    steepest = max(map(abs, form.terms.values()), default=0)
    return abs(form.constant) < _LARGEST_TERM and steepest < _LARGEST_COEFFICIENT


class _Lowering(Copier):
    def __init__(self, body: ir.Block) -> None:
        super().__init__(Builder(body.statements[0].position))
        self.integers = Integers(body)
        self.interior = _Interior()

    def statement(self, statement: ir.Statement) -> Sequence[Value]:
        match statement:
            case ir.Locate():
                return [self._offset(statement)]
            case ir.Compute(result=result) if result in self.interior.plain:
                return [self[self.interior.plain[result]]]
            case ir.Compute(operation="lt" | "le") if self._holds(statement):
                return [self.builder.constant(True, boolean)]
            case ir.For(schedule="lanes"):
                return self._split(statement)
        return super().statement(statement)

    def _offset(self, place: ir.Locate) -> Value:
        compute, offset = self.builder.compute, self[place.start]
        for axis, (index, size, stride) in enumerate(zip(place.indices, place.shape, place.strides)):
            position = self[index]
            if not self._is_safe(index, size):
                if not self.integers.is_natural(index):
                    is_negative = compute("lt", position, self.builder.constant(0))
                    position = compute("select", is_negative, compute("add", position, self[size]), position)
                if place.checked:  # compared as unsigned, a negative position is too large
                    unsigned = [self.builder.cast(each, uint64) for each in (position, self[size])]
                    fits = compute("lt", *unsigned)
                    message = f"index {{}} is out of bounds for dimension {axis} with size {{}}"
                    self.builder.check(fits, "IndexError", message, (self[index], self[size]))
            offset = compute("add", offset, compute("mul", position, self[stride]))
        return offset

    def _is_safe(self, index: Value, size: Value) -> bool:
        return (index, size) in self.interior.inside or self._is_inside(index, size)

    def _holds(self, comparison: ir.Compute) -> bool:
        """Whether it is a half of `Builder.are_inside` for an index that is known to be."""
        left, right = comparison.operands
        if left.type is not int64:
            return False
        if comparison.operation == "lt":
            return self._is_safe(left, right)
        if (least := known(left)) is not None:
            return least <= 0 and (self.integers.is_natural(right) or right in dict(self.interior.inside))
        name, operands = self.integers.operation(left)
        return name == "neg" and self._is_safe(right, operands[0])

    def _is_inside(self, index: Value, size: Value) -> bool:
        """Whether it is in range whatever the arguments, as `i` is in `range(x.shape[0])`."""
        integers = self.integers
        highest = integers.extreme(integers.form(index), integers.loops, highest=True)
        room = highest and integers.form(size).plus(highest, -1)
        return bool(room and not room.terms and room.constant > 0) and integers.is_natural(index)

    def _split(self, loop: ir.For) -> Sequence[Value]:
        builder, compute, interior = self.builder, self.builder.compute, self._find_interior(loop)
        index, start, stop = loop.body.parameters[0], self[loop.start], self[loop.stop]
        low, high = start, compute("max", start, stop)
        whole = high
        for condition in interior.conditions:
            slope, rest = condition.terms[index], condition.without(index).emit(builder, self.values)
            steps = compute("floordiv", rest, builder.constant(abs(slope)))
            if slope > 0:
                low = compute("max", low, compute("neg", steps))
            else:
                high = compute("min", high, compute("add", steps, builder.constant(1)))
        terms = dict.fromkeys(term for each in interior.conditions for term in each.without(index).terms)
        for term in terms:
            magnitude = builder.cast(compute("abs", self[term]), uint64)
            is_small = compute("lt", magnitude, builder.constant(_LARGEST_TERM, uint64))
            high = compute("select", is_small, high, start)
        low = compute("min", low, whole)
        high = compute("max", high, low)
        self.interior = interior
        totals = super().statement(replace(loop, start=low, stop=high))
        self.interior = _Interior()
        if not interior.conditions:
            return totals
        width = compute("sub", high, low)

        def edge(count: Value, *carried: Value) -> Sequence[Value]:
            at = compute("select", compute("lt", count, low), count, compute("add", count, width))
            return self.block(loop.body, (at, *carried))

        return builder.loop((start, compute("sub", whole, width), builder.constant(1)), totals, edge)

    def _find_interior(self, loop: ir.For) -> _Interior:
        integers, interior, index = self.integers, _Interior(), loop.body.parameters[0]
        inner = ir.defined_in(loop.body) - {index}

        def form(value: Value) -> Affine:
            """Its form in the interior."""
            total = Affine(integers.form(value).constant)
            for term, coefficient in integers.form(value).terms.items():
                total = total.plus(unwrapped(term), coefficient)
            return total

        def unwrapped(value: Value) -> Affine:
            """The operand of a `%`, `min` or `max`, if the interior can keep to where it has no effect."""
            name, operands = integers.operation(value)
            if value in inner and name in ("mod", "min", "max"):
                moving, limit = operands if operands[1] not in {*inner, index} else operands[::-1]
                if limit not in {*inner, index} and (name != "mod" or limit is operands[1]):
                    walk, edge = form(moving), integers.form(limit)
                    wanted = {
                        "mod": [walk, edge.plus(walk, -1).plus(Affine(-1))],
                        "min": [edge.plus(walk, -1)],
                        "max": [walk.plus(edge, -1)],
                    }[name]
                    # A short period, as in `j % 3`, would leave nearly everything to the edges.
                    is_short = name == "mod" and not edge.terms and integers.form(loop.stop).terms
                    if not is_short and require(wanted):
                        interior.plain[value] = moving
                        return walk
            return Affine(0, {value: 1})

        def require(forms: list[Affine]) -> bool:
            """Narrow the interior to where none of these is negative, if that can be worked out."""
            least = [integers.extreme(each, inner, highest=False) for each in forms]
            if not all(each and index in each.terms and _is_small(each) for each in least):
                return False
            interior.conditions += [each for each in least if each and each not in interior.conditions]
            return True

        for place in ir.walk(loop.body):
            for position, size in zip(place.indices, place.shape) if isinstance(place, ir.Locate) else ():
                if size in inner or self._is_inside(position, size):
                    continue
                walk = form(position)
                if require([walk, integers.form(size).plus(walk, -1).plus(Affine(-1))]):
                    interior.inside.add((position, size))
        return interior
