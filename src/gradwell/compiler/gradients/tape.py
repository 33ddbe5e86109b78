"""Records the values that a replay can't compute again.

Those are the loads that may see the kernel's own writes, and the sums of parallel loops, whose rounding could
differ. Each has a column, with an entry for every iteration of the loops around it. A loop whose length
depends on data gets room for its longest run: the kernel is run with no room, which measures it, and then
once more.

A load that nested loops repeat many times, like `x[j]` for all pairs, isn't recorded. The part of the array
that it covers is copied before those loops.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock, fresh_like, known
from gradwell.compiler.gradients.activity import reached_from
from gradwell.compiler.gradients.replay import Part, Replay, trip_count
from gradwell.compiler.ir import Value
from gradwell.compiler.passes.affine import Affine, Integers
from gradwell.compiler.passes.nesting import Loop, Nesting, is_serial
from gradwell.compiler.types import boolean, float64, int64

_MOST_ENTRIES = 2.0**53  # more than any machine holds


@dataclass(frozen=True)
class _Stage:
    """A copy, made before `loop`, of the elements from `origins` on."""

    loop: Loop
    origins: tuple[Affine, ...]
    shape: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class _Column:
    data: Value
    loops: tuple[Loop, ...]
    stage: _Stage | None = None


class Tape:
    def __init__(self, builder: Builder, body: ir.Block, kept: Mapping[Value, Part]) -> None:
        self.builder, self.body, self.kept = builder, body, kept
        self.integers, self.nesting = Integers(body), Nesting(body)
        self.columns: dict[Value, _Column] = {}  # by the value that each records
        self.room: dict[Loop, Value] = {}  # the most iterations that columns hold
        self.measured: list[Loop] = []  # those whose room isn't known in advance
        self._settled: dict[Value, Value | None] = {each: each for each in body.parameters}
        writes = defaultdict(list)
        for each in self.nesting.loops:
            if isinstance(each, ir.Store | ir.Accumulate):
                writes[each.buffer].append(each)
        parallel = [each for each in self.nesting.loops if isinstance(each, ir.For) and not is_serial(each)]
        # What an inner loop folds into an outer one's variable is only a chunk's share, and means nothing.
        shares = {
            value for each in parallel for value in reached_from(each.body.parameters[1:], ir.walk(each.body))
        }
        for each, loops in self.nesting.loops.items():
            if isinstance(each, ir.Load) and self.nesting.may_follow(each, writes[each.buffer]):
                stage = self._find_stage(each, writes[each.buffer])
                self._add_column(each.result, self.nesting.loops[stage.loop] if stage else loops, stage)
        for loop in parallel:
            for result in loop.results:
                if result.type.is_float and result not in shares:
                    self._add_column(result, self.nesting.loops[loop])

    def _add_column(self, value: Value, loops: tuple[Loop, ...], stage: _Stage | None = None) -> None:
        self.columns[value] = _Column(Value(value.type.pointer), loops, stage)
        for loop in loops:
            if loop in self.room:
                continue
            if isinstance(loop, ir.For) and (bounds := self._settle_all((loop.start, loop.stop, loop.step))):
                self.room[loop] = trip_count(self.builder, *bounds)
            else:
                self.room[loop] = Value(int64)
                self.measured.append(loop)

    def _settle_all(self, values: Sequence[Value]) -> list[Value] | None:
        settled = [each for each in map(self._settle, values) if each]
        return settled if len(settled) == len(values) else None

    def _settle(self, value: Value) -> Value | None:
        """The value at the top of the kernel, if it follows from the parameters alone."""
        if isinstance(value, ir.Constant):
            return value
        if value not in self._settled:
            made, self._settled[value] = self.integers.definitions.get(value), None
            is_pure = isinstance(made, ir.Compute) and made.operation != "detach"
            if isinstance(made, ir.Compute) and is_pure and (operands := self._settle_all(made.operands)):
                self._settled[value] = self.builder.compute(made.operation, *operands, type=value.type)
        return self._settled[value]

    def _find_stage(self, load: ir.Load, writes: Sequence[ir.Statement]) -> _Stage | None:
        loops, place = self.nesting.loops[load], self.integers.place_of(load)
        quiet = [
            loop for depth, loop in enumerate(loops, 1) if not self.nesting.may_follow(load, writes, depth)
        ]
        long = [each for each in quiet if isinstance(each, ir.While) or known(each.stop) is None]
        if place is None or len(long) < 2 or not any(map(is_serial, long)):
            return None
        inner, origins, shape = ir.defined_in(quiet[0].body), [], []
        for index, size in zip(place.indices, place.shape):
            low, high = self.integers.range_of(index, inner) or (Affine(), Affine(0, {index: 1}))
            extent = high.plus(low, -1).plus(Affine(1))
            if not all(map(self._settle, extent.terms)) or index in inner.intersection(extent.terms):
                low, extent = Affine(), self.integers.form(size)
            settled = {term: self._settle(term) or term for term in extent.terms}
            origins.append(low)
            shape.append(
                self.builder.compute("max", extent.emit(self.builder, settled), self.builder.constant(0))
            )
        return _Stage(quiet[0], tuple(origins), tuple(shape))

    def offset(
        self, replay: Replay, column: _Column, indices: Sequence[Value] = (), checked: bool = False
    ) -> Value:
        """Of the entry for the iterations that are being copied. Parallel ones lie side by side."""
        builder = self.builder
        offset: Value = builder.constant(0)
        loops = column.loops if column.stage else _storage_order(column.loops)
        for loop in loops:
            offset = builder.compute(
                "add", builder.compute("mul", offset, self.room[loop]), replay.number_in(loop)
            )
        if not (stage := column.stage):
            return offset
        strides: list[Value] = [builder.constant(1)]
        for size in reversed(stage.shape):
            strides.insert(0, builder.compute("mul", strides[0], size))
        moved = [
            builder.compute("sub", i, o.emit(builder, replay.values)) for i, o in zip(indices, stage.origins)
        ]
        return builder.locate(
            builder.compute("mul", offset, strides[0]), moved, stage.shape, strides[1:], checked
        )

    def read(self, replay: Replay, value: Value) -> Value:
        column, made = self.columns[value], self.integers.definitions[value]
        place = self.integers.place_of(made) if column.stage and isinstance(made, ir.Load) else None
        offset = (
            self.offset(replay, column, replay.all(place.indices), place.checked)
            if place
            else self.offset(replay, column)
        )
        return self.builder.load(column.data, offset)

    def record_for(self, sweep: ir.Block) -> None:
        """Add the recording of the columns that this block reads, and then the block."""
        builder, wanted = self.builder, set(ir.free_values(sweep))
        columns = {value: column for value, column in self.columns.items() if column.data in wanted}
        measured = [loop for loop in self.measured if any(loop in each.loops for each in columns.values())]
        room = [self.room[loop] for loop in measured]
        with builder.inside(OpenBlock((Value(boolean), *room))) as attempt:
            for column in columns.values():
                sizes = [
                    *map(self.room.__getitem__, column.loops),
                    *(column.stage.shape if column.stage else ()),
                ]
                builder.add(ir.Allocate(builder.position, column.data, _product(builder, sizes)))
            longest = _Recording(self, columns, measured).run()
            fits = builder.all([builder.compute("le", *pair) for pair in zip(longest, room)])
            builder.add(ir.If(builder.position, (), fits, sweep, OpenBlock().close()))
            body = attempt.close([builder.compute("not", fits), *longest])
        if measured:
            initial = (builder.constant(True, boolean), *[builder.constant(0)] * len(room))
            builder.add(ir.While(builder.position, fresh_like(initial), initial, body))
        else:
            for statement in (*body.statements[:-1], *sweep.statements):
                builder.add(statement)


def _storage_order(loops: tuple[Loop, ...]) -> tuple[Loop, ...]:
    """The loop that takes the lanes comes last, so that a vector of entries is one access."""
    on_lanes = next((loop for loop in reversed(loops) if not is_serial(loop)), None)
    return tuple(sorted(loops, key=lambda loop: loop is on_lanes))


def _product(builder: Builder, sizes: Sequence[Value]) -> Value:
    """It stops growing where it could overflow."""
    total: Value = builder.constant(1)
    for size in sizes:
        real = builder.compute("mul", builder.cast(total, float64), builder.cast(size, float64))
        total = builder.cast(builder.compute("min", real, builder.constant(_MOST_ENTRIES, float64)), int64)
    return total


class _Recording(Replay):
    """Runs the kernel on copies of what it writes. The state has the longest run of each measured loop."""

    combination = "max"

    def __init__(self, tape: Tape, columns: Mapping[Value, _Column], measured: Sequence[Loop]) -> None:
        super().__init__(tape.builder, tape.integers)
        self.tape, self.columns, self.measured = tape, columns, measured
        self.copies: dict[Value, Part] = {}

    def run(self) -> list[Value]:
        for value in self.tape.columns:
            made = self.integers.definitions[value]
            if isinstance(made, ir.Load) and made.buffer not in self.copies:
                self.copies[made.buffer] = self._copy(self.tape.kept[made.buffer])
        self.state = {loop: self.tape.room[loop] for loop in self.measured}
        self.block(self.tape.body)
        return list(self.state.values())

    def _copy(self, kept: Part) -> Part:
        builder, data = self.builder, self.builder.allocate(kept.data.type, kept.span)
        builder.repeat(kept.span, lambda at: builder.store(data, at, builder.load(kept.data, at)), "parallel")
        return kept._replace(data=data)

    def changes(self, statement: ir.If | ir.For | ir.While) -> Sequence[Hashable]:
        inner = [each for block in ir.blocks_of(statement) for each in ir.walk(block)] if self.state else ()
        return [each for each in inner if each in self.state]

    def statement(self, statement: ir.Statement) -> Sequence[Value]:
        builder, results = self.builder, list[Value]()
        for value, column in self.columns.items() if isinstance(statement, Loop) else ():
            if column.stage and column.stage.loop is statement:
                self._if_it_fits(column, partial(self._stage, value))
        if isinstance(statement, ir.Load):
            arrays = self.copies if statement.result in self.tape.columns else self.tape.kept
            part = arrays[statement.buffer]
            results = [builder.load(part.data, self.offset_in(part, statement))]
        elif isinstance(statement, ir.Store | ir.Accumulate) and statement.buffer in self.copies:
            part = self.copies[statement.buffer]
            offset = self.offset_in(part, statement)
            builder.add(type(statement)(statement.position, part.data, offset, self[statement.value]))
        else:
            results = list(super().statement(statement))
        if isinstance(statement, ir.For) and statement in self.state:
            count = trip_count(builder, *self.all((statement.start, statement.stop, statement.step)))
            self.state[statement] = builder.compute("max", self.state[statement], count)
        elif statement in self.state:
            self.state[statement] = builder.compute("max", self.state[statement], results[-1])
        for old, new in zip(ir.results_of(statement), results):
            if old in self.columns and not self.columns[old].stage:
                self._if_it_fits(self.columns[old], partial(self._record, self.columns[old], new))
        return results

    def _if_it_fits(self, column: _Column, write: Callable[[], None]) -> None:
        builder, measured = self.builder, [loop for loop in column.loops if loop in self.state]
        fits = [builder.compute("lt", self.number_in(loop), self.tape.room[loop]) for loop in measured]
        builder.only_if(builder.all(fits), write)

    def _record(self, column: _Column, value: Value) -> None:
        self.builder.store(column.data, self.tape.offset(self, column), value)

    def _stage(self, value: Value, *indices: Value) -> None:
        builder, column, load = self.builder, self.columns[value], self.integers.definitions[value]
        assert column.stage and isinstance(load, ir.Load)
        place = self.integers.place_of(load)
        assert place is not None
        if (axis := len(indices)) < len(place.indices):
            origin = column.stage.origins[axis].emit(builder, self.values)
            builder.repeat(
                column.stage.shape[axis],
                lambda at: self._stage(value, *indices, builder.compute("add", origin, at)),
            )
            return
        part = self.copies[load.buffer]

        def copy() -> None:
            element = builder.load(part.data, part.offset(builder, indices, place.checked))
            builder.store(column.data, self.tape.offset(self, column, indices), element)

        builder.only_if(builder.are_inside(indices, self.all(place.shape)), copy)
