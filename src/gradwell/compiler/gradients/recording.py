"""Fills the tape, by running the kernel once more on private copies of the arrays that it reads back.

A loop whose length depends on data gets room for its longest run: the kernel is run with no room, which
measures it, and then once more.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, OpenBlock, fresh_like
from gradwell.compiler.gradients.replay import Part, Replay, trip_count
from gradwell.compiler.gradients.tape import Column, Tape
from gradwell.compiler.ir import Value
from gradwell.compiler.passes.nesting import Loop
from gradwell.compiler.types import boolean, float64, int64

_MOST_ENTRIES = 2.0**53  # more than any machine holds


def record_for(tape: Tape, sweep: ir.Block) -> None:
    """Add the recording of the columns that this block reads, and then the block."""
    builder, wanted = tape.builder, set(ir.free_values(sweep))
    columns = {value: column for value, column in tape.columns.items() if column.data in wanted}
    measured = [loop for loop in tape.measured if any(loop in each.loops for each in columns.values())]
    room = [tape.room[loop] for loop in measured]
    with builder.inside(OpenBlock((Value(boolean), *room))) as attempt:
        for column in columns.values():
            sizes = [tape.room[loop] for loop in column.loops]
            sizes += column.stage.shape if column.stage else ()
            builder.add(ir.Allocate(builder.position, column.data, _product(builder, sizes)))
        longest = _Recording(tape, columns, measured).run()
        fits = builder.all([builder.compute("le", *pair) for pair in zip(longest, room)])
        builder.add(ir.If(builder.position, (), fits, sweep, OpenBlock().close()))
        body = attempt.close([builder.compute("not", fits), *longest])
    if measured:
        initial = (builder.constant(True, boolean), *[builder.constant(0)] * len(room))
        builder.add(ir.While(builder.position, fresh_like(initial), initial, body))
    else:
        for statement in (*body.statements[:-1], *sweep.statements):
            builder.add(statement)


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

    def __init__(self, tape: Tape, columns: Mapping[Value, Column], measured: Sequence[Loop]) -> None:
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
        inner = ir.walk_all([statement]) if self.state else ()
        return [each for each in inner if each in self.state and each is not statement]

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

    def _if_it_fits(self, column: Column, write: Callable[[], None]) -> None:
        builder, measured = self.builder, [loop for loop in column.loops if loop in self.state]
        fits = [builder.compute("lt", self.number_in(loop), self.tape.room[loop]) for loop in measured]
        builder.only_if(builder.all(fits), write)

    def _record(self, column: Column, value: Value) -> None:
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
