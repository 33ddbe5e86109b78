"""Replays each block, and then passes gradients back through its statements, last to first.

| Statement | Its reverse |
|---|---|
| A computation | adds a slope times the result's gradient to each operand's (`slopes.py`) |
| A load | adds into the array's gradient |
| A store | takes the element out of the array's gradient, and leaves zero |
| An accumulation | reads the element of the array's gradient |
| A parallel sum | is a parallel loop too |
| Any other loop | is run to keep what each iteration starts with, and then backwards |
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gradwell.compiler import ir
from gradwell.compiler.builder import known
from gradwell.compiler.errors import KernelError, describe
from gradwell.compiler.gradients.replay import Part, Replay, trip_count
from gradwell.compiler.gradients.slopes import slopes
from gradwell.compiler.gradients.tape import Tape
from gradwell.compiler.ir import Value
from gradwell.compiler.passes.nesting import Loop, is_serial

Gradients = dict[Value, Value]  # from the kernel's values. One that is missing is zero.


class Reversal(Replay):
    def __init__(self, tape: Tape, gradients: Mapping[Value, Part], active: set[Value]) -> None:
        super().__init__(tape.builder, tape.integers)
        self.tape, self.buffers, self.active = tape, gradients, active
        self._histories: dict[Loop, tuple[Value, list[Value]]] = {}  # trips, and each carried value's tape

    def statement(self, statement: ir.Statement) -> Sequence[Value]:
        if isinstance(statement, ir.Load) and statement.result not in self.tape.columns:
            part = self.tape.kept[statement.buffer]
            return [self.builder.load(part.data, self.offset_in(part, statement))]
        return self._recorded_or(statement, super().statement(statement) or ir.results_of(statement))

    def _recorded_or(self, statement: ir.Statement, computed: Sequence[Value]) -> list[Value]:
        pairs = zip(ir.results_of(statement), computed)
        return [self.tape.read(self, old) if old in self.tape.columns else new for old, new in pairs]

    def reverse(
        self, block: ir.Block, parameters: Sequence[Value] = (), seeds: Sequence[Value | None] = ()
    ) -> Gradients:
        """From the gradients of a block's results to those of its parameters and of what it reads."""
        self.values.update(zip(block.parameters, parameters))
        for statement in block.statements:
            self.builder.position = statement.position
            if isinstance(statement, Loop) and self._goes_in_order(statement):
                results: Sequence[Value] = self._recorded_or(statement, self._run_and_keep(statement))
            else:
                results = self.statement(statement)
            self.values.update(zip(ir.results_of(statement), results))
        found: Gradients = {}
        self._add(found, block.results, seeds)
        for statement in reversed(block.statements):
            self.builder.position = statement.position
            seeds = [found.pop(each, None) for each in ir.results_of(statement)]
            if any(seeds) or self._writes(statement):
                self._reverse(statement, seeds, found)
        return found

    def _writes(self, statement: ir.Statement) -> bool:
        writes = (each for each in ir.walk_all([statement]) if isinstance(each, ir.Store | ir.Accumulate))
        return any(each.buffer in self.active for each in writes)

    def _add(self, found: Gradients, values: Sequence[Value], terms: Sequence[Value | None]) -> None:
        for value, term in zip(values, terms):
            if term and value in self.active and known(term) != 0:
                found[value] = self.builder.compute("add", found[value], term) if value in found else term

    def _filled(self, values: Sequence[Value], gradients: Sequence[Value | None]) -> list[Value]:
        return [each or self.builder.constant(0, value.type) for value, each in zip(values, gradients)]

    def _taken(self, found: Gradients, values: Sequence[Value]) -> list[Value]:
        return self._filled(values, [found.get(each) for each in values])

    def _read_by(self, *blocks: ir.Block) -> list[Value]:
        free = {value: None for block in blocks for value in ir.free_values(block)}
        return [value for value in free if value in self.active and value.type.is_float]

    def _reverse(self, statement: ir.Statement, seeds: list[Value | None], found: Gradients) -> None:
        builder = self.builder
        match statement:
            case ir.Compute(operands=operands) if seed := seeds[0]:
                result = self[statement.result]
                terms = slopes(builder, statement.operation, self.all(operands), result, seed)
                self._add(found, operands, terms)
            case ir.Load() if seed := seeds[0]:
                part = self.buffers[statement.buffer]
                builder.add(ir.Accumulate(builder.position, part.data, self.offset_in(part, statement), seed))
            case ir.Store() | ir.Accumulate():
                part = self.buffers[statement.buffer]
                offset = self.offset_in(part, statement)
                self._add(found, [statement.value], [builder.load(part.data, offset)])
                if isinstance(statement, ir.Store):
                    builder.store(part.data, offset, builder.constant(0, statement.value.type))
            case ir.Derived():
                self._add(found, statement.inputs, self._apply_rule(statement, seeds))
            case ir.If(then=then, otherwise=otherwise):
                read = self._read_by(then, otherwise)
                terms = builder.branch(
                    self[statement.condition],
                    lambda: self._taken(self.reverse(then, (), seeds), read),
                    lambda: self._taken(self.reverse(otherwise, (), seeds), read),
                )
                self._add(found, read, terms)
            case ir.For() if not self._goes_in_order(statement):
                self._reverse_parallel(statement, seeds, found)
            case ir.For() | ir.While():
                self._reverse_in_order(statement, seeds, found)

    def _apply_rule(self, derived: ir.Derived, seeds: Sequence[Value | None]) -> list[Value]:
        builder = self.builder
        for each in ir.walk(derived.rule):
            if isinstance(each, ir.Load) and each.result in self.tape.columns:
                problem = "a gradient rule can't read a tensor that the kernel writes."
                raise KernelError(describe(each.position, problem, "Pass the value as an argument."))
        terms = self.block(derived.rule, self._filled(derived.results, seeds))
        is_zero = builder.all([builder.compute("eq", s, builder.constant(0, s.type)) for s in seeds if s])
        return [builder.compute("select", is_zero, builder.constant(0, each.type), each) for each in terms]

    # Loops

    def _goes_in_order(self, loop: Loop) -> bool:
        """Only in a sum does each term's gradient not depend on the terms before it."""
        if isinstance(loop, ir.While) or is_serial(loop):
            return True
        return any(name != "add" and each in self.active for name, each in zip(loop.reductions, loop.results))

    def _reverse_parallel(self, loop: ir.For, seeds: Sequence[Value | None], found: Gradients) -> None:
        builder, read = self.builder, self._read_by(loop.body)

        def body(index: Value, *totals: Value) -> list[Value]:
            inner = self.reverse(loop.body, (index, *self.all(loop.initial)), seeds)
            return self._summed(totals, read, inner)

        bounds, zeros = (self[loop.start], self[loop.stop], self[loop.step]), self._taken({}, read)
        sums = builder.loop(bounds, zeros, body, schedule=loop.schedule, reductions=("add",) * len(read))
        self._add(found, read, sums)
        self._add(found, loop.initial, seeds)

    def _summed(self, totals: Sequence[Value], read: Sequence[Value], found: Gradients) -> list[Value]:
        return [self.builder.compute("add", t, found[v]) if v in found else t for t, v in zip(totals, read)]

    def _run_and_keep(self, loop: Loop) -> Sequence[Value]:
        """Replay the loop, and keep the values that each iteration starts with."""
        builder, zero, one = self.builder, self.builder.constant(0), self.builder.constant(1)
        if isinstance(loop, ir.While):
            results = self.statement(loop)
            count = results[-1]
        else:
            count = trip_count(builder, *self.all((loop.start, loop.stop, loop.step)))
        tapes = [builder.allocate(each.type.pointer, count, per_lane=True) for each in loop.initial]
        self._histories[loop] = count, tapes

        def body(number: Value, *carried: Value) -> Sequence[Value]:
            for tape, value in zip(tapes, carried):
                builder.store(tape, number, value)
            return self.block(loop.body, self._parameters(loop, number, carried))

        kept = builder.loop((zero, count, one), self.all(loop.initial), body)
        return results if isinstance(loop, ir.While) else kept

    def _parameters(self, loop: Loop, number: Value, carried: Sequence[Value]) -> list[Value]:
        if isinstance(loop, ir.While):
            return [*carried[:-1], number]
        compute = self.builder.compute
        return [compute("add", self[loop.start], compute("mul", number, self[loop.step])), *carried]

    def _reverse_in_order(self, loop: Loop, seeds: Sequence[Value | None], found: Gradients) -> None:
        builder, read, (count, tapes) = self.builder, self._read_by(loop.body), self._histories[loop]
        places = [at for at, each in enumerate(loop.results) if each in self.active]
        carried = loop.body.parameters[len(loop.body.parameters) - len(tapes) :]

        def body(done: Value, *state: Value) -> list[Value]:
            number = builder.compute("sub", builder.compute("sub", count, builder.constant(1)), done)
            parameters = self._parameters(loop, number, [builder.load(each, number) for each in tapes])
            by_place = dict(zip(places, state))
            inner = self.reverse(loop.body, parameters, [by_place.get(at) for at in range(len(tapes))])
            passed = self._taken(inner, [carried[at] for at in places])
            return [*passed, *self._summed(state[len(places) :], read, inner)]

        initial = [
            *self._filled([loop.results[at] for at in places], [seeds[at] for at in places]),
            *self._taken({}, read),
        ]
        final = builder.loop((builder.constant(0), count, builder.constant(1)), initial, body)
        self._add(found, [*(loop.initial[at] for at in places), *read], final)
