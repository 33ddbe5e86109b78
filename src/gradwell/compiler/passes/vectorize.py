"""Maps the iterations of each "lanes" loop onto SIMD lanes, as ISPC does.

In the vector copy of a loop body, a value is one of:

- uniform: the same in every lane, and kept as a scalar;
- linear: `base + lane * stride`, so that an access with a stride of 1 is one plain vector access;
- varying: a vector.

Branches and inner loops that differ between lanes run under a mask. A block never runs with an empty
mask, so a uniform load inside it is as safe as it was in the scalar loop.

Each loop becomes an unmasked main loop and a tail. The tail is one masked step where the target has
masked memory instructions, and otherwise the scalar loop itself.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock, known
from gradwell.compiler.errors import KernelError, describe
from gradwell.compiler.ir import Value
from gradwell.compiler.target import Target
from gradwell.compiler.types import boolean, int64

_MAX_UNGUARDED_STATEMENTS = 24  # a pure branch longer than this is worth a test for "no lane takes it"
_MAX_WIDENED_STATEMENTS = 300  # beyond this the shuffles matter little, and the code would be large


@dataclass(frozen=True)
class Linear:
    base: Value
    stride: int


def vectorize(function: ir.Function, target: Target) -> ir.Function:
    return replace(function, body=_vectorize_block(function.body, target))


def _vectorize_block(block: ir.Block, target: Target) -> ir.Block:
    statements: list[ir.Statement] = []
    for statement in block.statements:
        match statement:
            case ir.For(schedule="lanes"):
                statements += _vectorize_loop(statement, target)
            case ir.For() | ir.While():
                statements.append(replace(statement, body=_vectorize_block(statement.body, target)))
            case ir.If(then=then, otherwise=otherwise):
                then, otherwise = _vectorize_block(then, target), _vectorize_block(otherwise, target)
                statements.append(replace(statement, then=then, otherwise=otherwise))
            case _:
                statements.append(statement)
    return replace(block, statements=tuple(statements))


def _vectorize_loop(loop: ir.For, target: Target) -> list[ir.Statement]:
    varying = _find_varying(loop)
    accesses = [s for s in ir.walk(loop.body) if isinstance(s, ir.Load | ir.Store | ir.Accumulate)]
    bits = [
        8 * s.buffer.type.pointee.itemsize for s in accesses if s.buffer.type.pointee and s.offset in varying
    ]
    if any(value.type.pointee for value in varying):  # each lane has a buffer of its own
        return [replace(loop, schedule="serial")]
    native = target.vector_bits // max([32, *bits])
    masked_tail = target.masked_bits is not None and min(bits, default=64) >= target.masked_bits

    vectors = max(loop.vectors, target.tile_vectors if _sums_lanes_often(loop, varying) else 1)

    builder = Builder(loop.position)
    compute, index = builder.compute, loop.body.parameters[0]

    def step(lanes: int, first: Value, carried: Sequence[Value], mask: Value | None = None) -> list[Value]:
        widener = _Widener(builder, lanes, varying)
        widener.values.update({index: Linear(first, 1), **dict(zip(loop.body.parameters[1:], carried))})
        widener.block(loop.body, mask)
        return [widener.vector(result) for result in loop.body.results]

    def spread(totals: Sequence[Value], lanes: int) -> list[Value]:
        starts = map(builder.partial_start, loop.reductions, totals)
        return [builder.cast(start, start.type.with_lanes(lanes)) for start in starts]

    def fold(totals: Sequence[Value], vectors: Sequence[Value]) -> list[Value]:
        return [compute(n, t, builder.reduce(n, v)) for n, t, v in zip(loop.reductions, totals, vectors)]

    def whole_steps(lanes: int, start: Value, totals: Sequence[Value]) -> tuple[Value, list[Value]]:
        count = compute("max", compute("sub", loop.stop, start), builder.constant(0))
        stop = compute("add", start, compute("and", count, builder.constant(-lanes)))
        bounds = (start, stop, builder.constant(lanes))
        sums = builder.loop(bounds, spread(totals, lanes), lambda i, *carried: step(lanes, i, carried))
        return stop, fold(totals, sums)

    def masked_step(start: Value, totals: Sequence[Value]) -> list[Value]:
        mask, old = builder.first_lanes(compute("sub", loop.stop, start), native), spread(totals, native)
        return fold(
            totals, [compute("select", mask, *pair) for pair in zip(step(native, start, old, mask), old)]
        )

    with builder.inside(OpenBlock()) as block:
        start, totals = loop.start, list(loop.initial)
        for lanes in dict.fromkeys([native * vectors, native]):
            start, totals = whole_steps(lanes, start, totals)
        if masked_tail:
            with builder.inside(OpenBlock()) as tail:
                stepped = tail.close(masked_step(start, totals))
            remains = compute("lt", start, loop.stop)
            builder.add(ir.If(loop.position, loop.results, remains, stepped, OpenBlock().close(totals)))
        else:
            builder.add(replace(loop, schedule="serial", start=start, initial=tuple(totals)))
    return block.statements


def _sums_lanes_often(loop: ir.For, varying: set[Value]) -> bool:
    """Whether an inner loop adds all lanes into one element. Several vectors can share those shuffles."""
    statements = list(ir.walk(loop.body))
    return len(statements) <= _MAX_WIDENED_STATEMENTS and any(
        isinstance(each, ir.Accumulate) and each.offset not in varying
        for inner in statements
        if isinstance(inner, ir.For) and varying.isdisjoint(_deciders(inner))
        for each in ir.walk(inner.body)
    )


def _find_varying(loop: ir.For) -> set[Value]:
    """The values of a loop body that can differ between lanes. Linear values are among them."""
    varying = set(loop.body.parameters)
    statements = list(ir.walk(loop.body))
    for statement in statements:
        is_shared_scratch = isinstance(statement, ir.Allocate) and not statement.per_lane
        if is_shared_scratch or any(v.type.is_vector for v in ir.results_of(statement)):
            problem = "a loop over lanes can't hold explicit vectors or scratch."
            raise KernelError(describe(statement.position, problem, "Move this out of the loop."))
        if isinstance(statement, ir.Call | ir.Invoke):
            problem = "a loop over lanes can't call a kernel or an out-of-line function."
            raise KernelError(describe(statement.position, problem, "Move this out of the loop."))
    private = {statement.result for statement in statements if isinstance(statement, ir.Allocate)}
    varying.update(each.result for each in statements if isinstance(each, ir.Load) and each.buffer in private)
    while True:
        count = len(varying)
        for statement in statements:
            match statement:
                case ir.If(results=results, condition=condition, then=then, otherwise=otherwise):
                    for result, *sources in zip(results, then.results, otherwise.results):
                        if not varying.isdisjoint([condition, *sources]):
                            varying.add(result)
                case ir.For(body=body) | ir.While(body=body):
                    divergent = not varying.isdisjoint(_deciders(statement))
                    varying.update(body.parameters if divergent else ())
                    carried = body.parameters[len(body.parameters) - len(body.results) :]
                    for parameter, result, *sources in zip(
                        carried, statement.results, statement.initial, body.results
                    ):
                        if not varying.isdisjoint([parameter, *sources]):
                            varying.update((parameter, result))
                case ir.Allocate():
                    pass
                case _ if not varying.isdisjoint(ir.operands_of(statement)):
                    varying.update(ir.results_of(statement))
        if len(varying) == count:
            return varying


def _deciders(loop: ir.For | ir.While) -> tuple[Value, ...]:
    """The values that decide how often a loop runs."""
    return (loop.start, loop.stop, loop.step) if isinstance(loop, ir.For) else loop.body.parameters[:1]


class _Widener:
    """Copies a scalar loop body so that it runs `lanes` iterations at once."""

    def __init__(self, builder: Builder, lanes: int, varying: set[Value]) -> None:
        self.builder = builder
        self.lanes = lanes
        self.varying = varying
        self.values: dict[Value, Value | Linear] = {}  # from the scalar body to the copy
        self.private: set[Value] = set()  # scratch in which the lanes' own elements alternate

    def vector(self, old: Value) -> Value:
        builder, new = self.builder, self.values.get(old, old)
        if isinstance(new, Linear):
            steps = builder.constant(
                tuple(lane * new.stride for lane in range(self.lanes)), int64.with_lanes(self.lanes)
            )
            return builder.compute("add", builder.cast(new.base, steps.type), steps)
        return builder.cast(new, new.type.with_lanes(self.lanes))

    def scalar(self, old: Value) -> Value:
        new = self.values.get(old, old)
        assert isinstance(new, Value) and not new.type.is_vector
        return new

    def like(self, models: Sequence[Value], olds: Sequence[Value]) -> list[Value]:
        """Each value as a vector if its model is varying, and otherwise as a scalar."""
        return [
            self.vector(old) if model in self.varying else self.scalar(old)
            for model, old in zip(models, olds)
        ]

    def narrowed(self, mask: Value | None, condition: Value) -> Value:
        return condition if mask is None else self.builder.compute("and", mask, condition)

    def block(self, block: ir.Block, mask: Value | None) -> None:
        for statement in block.statements:
            self.builder.position = statement.position
            self.values.update(zip(ir.results_of(statement), self._statement(statement, mask)))

    def _statement(self, statement: ir.Statement, mask: Value | None) -> Sequence[Value | Linear]:
        builder = self.builder
        match statement:
            case ir.Compute():
                return [self._compute(statement)]
            case ir.Allocate():
                return [self._allocate(statement, mask)]
            case ir.Load() | ir.Store() if statement.buffer in self.private:
                return self._access_private(statement, mask)
            case ir.Load(buffer=buffer, offset=offset):
                if offset not in self.varying:
                    return [builder.load(self.scalar(buffer), self.scalar(offset))]
                if mask is None and isinstance(new := self.values.get(offset), Linear) and new.stride == -1:
                    last = builder.compute("sub", new.base, builder.constant(self.lanes - 1))
                    loaded = builder.load(self.scalar(buffer), last, self.lanes)
                    return [builder.shuffle(loaded, loaded, range(self.lanes)[::-1])]
                return [builder.load(self.scalar(buffer), self._address(offset), self.lanes, mask)]
            case ir.Store() | ir.Accumulate():
                self._write(statement, mask)
            case ir.Check():
                self._check(statement, mask)
            case ir.If():
                return self._branch(statement, mask)
            case ir.For() | ir.While() if not self.varying.isdisjoint(_deciders(statement)):
                return self._divergent_loop(statement, mask)
            case ir.For() | ir.While():
                return self._uniform_loop(statement, mask)
        return []

    def _compute(self, statement: ir.Compute) -> Value | Linear:
        operation, operands, type = statement.operation, statement.operands, statement.result.type
        if statement.result not in self.varying:
            return self.builder.compute(operation, *map(self.scalar, operands), type=type)
        parts = [
            self.values.get(old, old) if old in self.varying else Linear(self.scalar(old), 0)
            for old in operands
        ]
        match operation, parts:
            case "add" | "sub", [Linear() as a, Linear() as b]:
                stride = a.stride + b.stride if operation == "add" else a.stride - b.stride
                return Linear(self.builder.compute(operation, a.base, b.base), stride)
            case "mul", [Linear() as a, Linear(stride=0) as b] | [Linear(stride=0) as b, Linear() as a]:
                if known(b.base) is not None:
                    return Linear(self.builder.compute("mul", a.base, b.base), a.stride * known(b.base))
        return self.builder.compute(operation, *map(self.vector, operands), type=type.with_lanes(self.lanes))

    def _allocate(self, scratch: ir.Allocate, mask: Value | None) -> Value:
        builder = self.builder
        if scratch.count in self.varying:
            counts = self.vector(scratch.count)
            if mask is not None:
                counts = builder.compute("select", mask, counts, builder.constant(0, counts.type))
            count = builder.reduce("max", counts)
        else:
            count = self.scalar(scratch.count)
        self.private.add(scratch.result)
        count = builder.compute("min", count, builder.constant(int64.highest // self.lanes))
        return builder.allocate(
            scratch.result.type, builder.compute("mul", count, builder.constant(self.lanes))
        )

    def _access_private(self, access: ir.Load | ir.Store, mask: Value | None) -> list[Value]:
        builder, buffer, is_varying = self.builder, self.scalar(access.buffer), access.offset in self.varying
        offset = self.vector(access.offset) if is_varying else self.scalar(access.offset)
        offset = builder.compute("mul", offset, builder.constant(self.lanes, offset.type))
        if is_varying:
            offset = builder.compute("add", offset, builder.lane_numbers(self.lanes))
        if isinstance(access, ir.Load):
            return [builder.load(buffer, offset, self.lanes, mask)]
        builder.add(ir.Store(access.position, buffer, offset, self.vector(access.value), mask))
        return []

    def _address(self, offset: Value) -> Value:
        """The first offset where the lanes are consecutive, and otherwise all of them."""
        new = self.values.get(offset)
        return new.base if isinstance(new, Linear) and new.stride == 1 else self.vector(offset)

    def _write(self, statement: ir.Store | ir.Accumulate, mask: Value | None) -> None:
        offset, value = statement.offset, self.vector(statement.value)
        if isinstance(statement, ir.Accumulate) and offset not in self.varying:
            if mask is not None:
                value = self.builder.compute("select", mask, value, self.builder.constant(0, value.type))
            offset, value, mask = self.scalar(offset), self.builder.reduce("add", value), None
        else:
            offset = self._address(offset)
        self.builder.add(
            replace(statement, buffer=self.scalar(statement.buffer), offset=offset, value=value, mask=mask)
        )

    def _check(self, check: ir.Check, mask: Value | None) -> None:
        builder = self.builder
        failing = self.narrowed(mask, builder.compute("not", self.vector(check.condition)))

        def report_first_lane() -> tuple[()]:
            numbers = builder.lane_numbers(self.lanes)
            last = builder.constant(self.lanes - 1, numbers.type)
            lane = builder.reduce("min", builder.compute("select", failing, numbers, last))
            values = tuple(builder.extract(self.vector(value), lane) for value in check.values)
            builder.add(replace(check, condition=builder.constant(False, boolean), values=values))
            return ()

        builder.branch(builder.any(failing), report_first_lane)

    def _run(self, block: ir.Block, mask: Value | None, models: Sequence[Value]) -> list[Value]:
        self.block(block, mask)
        return self.like(models, block.results)

    def _branch(self, branch: ir.If, mask: Value | None) -> Sequence[Value]:
        builder, results = self.builder, branch.results
        if branch.condition not in self.varying:
            return builder.branch(
                self.scalar(branch.condition),
                lambda: self._run(branch.then, mask, results),
                lambda: self._run(branch.otherwise, mask, results),
            )
        condition = self.vector(branch.condition)
        then = self._masked(branch.then, self.narrowed(mask, condition), results)
        otherwise = self._masked(
            branch.otherwise, self.narrowed(mask, builder.compute("not", condition)), results
        )
        return [builder.compute("select", condition, *pair) for pair in zip(then, otherwise)]

    def _masked(self, block: ir.Block, mask: Value, results: Sequence[Value]) -> Sequence[Value]:
        statements = list(ir.walk(block))
        if len(statements) <= _MAX_UNGUARDED_STATEMENTS and all(
            isinstance(s, ir.Compute | ir.If) for s in statements
        ):
            return self._run(block, mask, results)
        unused = [self.builder.constant(0, result.type.with_lanes(self.lanes)) for result in results]
        return self.builder.branch(
            self.builder.any(mask), lambda: self._run(block, mask, results), lambda: unused
        )

    def _uniform_loop(self, loop: ir.For | ir.While, mask: Value | None) -> Sequence[Value]:
        def body(*parameters: Value) -> list[Value]:
            self.values.update(zip(loop.body.parameters, parameters))
            return self._run(loop.body, mask, loop.results)

        initial = self.like(loop.results, loop.initial)
        if isinstance(loop, ir.While):
            return self.builder.loop_while(initial, body)
        start, stop, step = map(self.scalar, _deciders(loop))
        return self.builder.loop((start, stop, step), initial, body)

    def _divergent_loop(self, loop: ir.For | ir.While, mask: Value | None) -> Sequence[Value]:
        """Run until every lane has finished. A finished lane keeps its values."""
        builder, initial = self.builder, [self.vector(value) for value in loop.initial]
        if isinstance(loop, ir.For):
            start, stop, step = map(self.vector, _deciders(loop))
            initial.insert(0, start)

        def live(state: Sequence[Value]) -> Value:
            return self.narrowed(
                mask, builder.in_range(state[0], stop, step) if isinstance(loop, ir.For) else state[0]
            )

        def body(_: Value, *state: Value) -> list[Value]:
            active = live(state)
            self.values.update(zip(loop.body.parameters, state))
            advanced = self._run(loop.body, active, loop.results)
            if isinstance(loop, ir.For):
                advanced.insert(0, builder.compute("add", state[0], step))
            kept = [builder.compute("select", active, *pair) for pair in zip(advanced, state)]
            return [builder.any(live(kept)), *kept]

        final = builder.loop_while([builder.any(live(initial)), *initial], body)
        return final[len(final) - len(loop.results) :]
