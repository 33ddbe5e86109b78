"""Where the values that a replay can't compute again are kept. `recording.py` puts them there.

Those are the loads that may see the kernel's own writes, and the sums of parallel loops, whose rounding could
differ. Each has a column, with an entry for every iteration of the loops around it.

A load that nested loops repeat many times, like `x[j]` for all pairs, isn't recorded. The part of the array
that it covers is copied before those loops, and that copy is its stage.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder, known
from gradwell.compiler.gradients.activity import reached_from
from gradwell.compiler.gradients.replay import Part, Replay, trip_count
from gradwell.compiler.ir import Value
from gradwell.compiler.passes.affine import Affine, Integers
from gradwell.compiler.passes.nesting import Loop, Nesting, is_serial
from gradwell.compiler.types import int64


@dataclass(frozen=True)
class _Stage:
    """A copy, made before `loop`, of the elements from `origins` on."""

    loop: Loop
    origins: tuple[Affine, ...]
    shape: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Column:
    data: Value
    loops: tuple[Loop, ...]
    stage: _Stage | None = None


class Tape:
    def __init__(self, builder: Builder, body: ir.Block, kept: Mapping[Value, Part]) -> None:
        self.builder, self.body, self.kept = builder, body, kept
        self.integers, self.nesting = Integers(body), Nesting(body)
        self.columns: dict[Value, Column] = {}  # by the value that each records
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
        self.columns[value] = Column(Value(value.type.pointer), loops, stage)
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
        """There is one if two loops of run-time length repeat the load, with no write in between."""
        loops, place = self.nesting.loops[load], self.integers.place_of(load)
        unwritten = [
            loop for depth, loop in enumerate(loops, 1) if not self.nesting.may_follow(load, writes, depth)
        ]
        long = [each for each in unwritten if isinstance(each, ir.While) or known(each.stop) is None]
        if place is None or len(long) < 2 or not any(map(is_serial, long)):
            return None
        inner, origins, shape = ir.defined_in(unwritten[0].body), [], []
        for index, size in zip(place.indices, place.shape):
            low, high = self.integers.range_of(index, inner) or (Affine(), Affine(0, {index: 1}))
            extent = high.plus(low, -1).plus(Affine(1))
            if not all(map(self._settle, extent.terms)) or index in inner.intersection(extent.terms):
                low, extent = Affine(), self.integers.form(size)
            settled = {term: self._settle(term) or term for term in extent.terms}
            origins.append(low)
            length = extent.emit(self.builder, settled)
            shape.append(self.builder.compute("max", length, self.builder.constant(0)))
        return _Stage(unwritten[0], tuple(origins), tuple(shape))

    def offset(
        self, replay: Replay, column: Column, indices: Sequence[Value] = (), checked: bool = False
    ) -> Value:
        """Of the entry for the iterations that are being copied. Parallel ones lie side by side."""
        builder, compute = self.builder, self.builder.compute
        offset: Value = builder.constant(0)
        for loop in column.loops if column.stage else _storage_order(column.loops):
            offset = compute("add", compute("mul", offset, self.room[loop]), replay.number_in(loop))
        if not (stage := column.stage):
            return offset
        strides: list[Value] = [builder.constant(1)]
        for size in reversed(stage.shape):
            strides.insert(0, compute("mul", strides[0], size))
        moved = [compute("sub", i, o.emit(builder, replay.values)) for i, o in zip(indices, stage.origins)]
        return builder.locate(compute("mul", offset, strides[0]), moved, stage.shape, strides[1:], checked)

    def read(self, replay: Replay, value: Value) -> Value:
        column, made = self.columns[value], self.integers.definitions[value]
        if column.stage and isinstance(made, ir.Load) and (place := self.integers.place_of(made)):
            offset = self.offset(replay, column, replay.all(place.indices), place.checked)
        else:
            offset = self.offset(replay, column)
        return self.builder.load(column.data, offset)


def _storage_order(loops: tuple[Loop, ...]) -> tuple[Loop, ...]:
    """The loop that takes the lanes comes last, so that a vector of entries is one access."""
    on_lanes = next((loop for loop in reversed(loops) if not is_serial(loop)), None)
    return tuple(sorted(loops, key=lambda loop: loop is on_lanes))
