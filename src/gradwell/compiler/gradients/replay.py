"""What each copy of a kernel inside its gradient has in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, known
from gradwell.compiler.copier import Copier
from gradwell.compiler.ir import Value
from gradwell.compiler.passes.affine import Integers
from gradwell.compiler.passes.nesting import Loop


class Part(NamedTuple):
    """An array that holds a part of another: the element at an index is here at that index less `origins`."""

    data: Value
    shape: tuple[Value, ...]
    strides: tuple[Value, ...]
    origins: tuple[Value, ...]
    span: Value  # elements from the first to the last

    def offset(self, builder: Builder, indices: Sequence[Value], checked: bool) -> Value:
        moved = [builder.compute("sub", *pair) for pair in zip(indices, self.origins)]
        return builder.locate(builder.constant(0), moved, self.shape, self.strides, checked)


class _Counting(Copier):
    def statement(self, statement: ir.Statement) -> Sequence[Value]:
        if not isinstance(statement, ir.While):
            return super().statement(statement)

        def body(*carried: Value) -> list[Value]:
            results = self.block(statement.body, carried[:-1])
            return [*results, self.builder.compute("add", carried[-1], self.builder.constant(1))]

        return self.builder.loop_while([*self.all(statement.initial), self.builder.constant(0)], body)


def count_iterations(function: ir.Function) -> ir.Function:
    """Give each `while` a last carried value, which counts its iterations."""
    return _Counting(Builder(ir.Position("", function.name, 0))).function(function)


def trip_count(builder: Builder, start: Value, stop: Value, step: Value) -> Value:
    compute = builder.compute
    if known(step) == 1:
        steps = compute("sub", stop, start)
    else:
        steps = compute("neg", compute("floordiv", compute("sub", start, stop), step))
    return compute("max", steps, builder.constant(0))


class Replay(Copier):
    """The kernel's computations without its effects, which have happened. Subclasses supply the loads."""

    def __init__(self, builder: Builder, integers: Integers) -> None:
        super().__init__(builder)
        self.integers = integers

    def statement(self, statement: ir.Statement) -> Sequence[Value]:
        match statement:
            case ir.Compute(operation="detach", operands=values) | ir.Derived(values=values):
                return self.all(values)
            case ir.Compute() | ir.If() | ir.For() | ir.While():
                return super().statement(statement)
        return ()

    def offset_in(self, part: Part, access: ir.Access) -> Value:
        place = self.integers.place_of(access)
        assert place is not None
        return part.offset(self.builder, self.all(place.indices), place.checked)

    def number_in(self, loop: Loop) -> Value:
        """Of the iteration that is being copied, counted from 0."""
        if isinstance(loop, ir.While):
            return self[loop.body.parameters[-1]]
        done = self.builder.compute("sub", self[loop.body.parameters[0]], self[loop.start])
        return self.builder.compute("floordiv", done, self[loop.step])
