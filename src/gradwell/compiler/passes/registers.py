"""Keeps an element in a register while a loop reads it, or adds into it, at an index that doesn't change.

So `force[i] += pull(x[i], x[j])` in a loop over `j` costs what it would with two local variables. The
element's bounds check stays where it was.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from gradwell.compiler import ir
from gradwell.compiler.builder import Builder
from gradwell.compiler.copier import Copier
from gradwell.compiler.ir import Value
from gradwell.compiler.passes.affine import Integers


def keep_in_registers(function: ir.Function) -> ir.Function:
    return _Promotion(function.body).function(function)


class _Promotion(Copier):
    """The state has a running sum for each element that is added into."""

    def __init__(self, body: ir.Block) -> None:
        super().__init__(Builder(body.statements[0].position))
        self.integers = Integers(body)
        self.elements: dict[ir.Statement, Any] = {}  # of the accesses that have left a loop
        self.loaded: dict[Any, Value] = {}

    def changes(self, statement: ir.If | ir.For | ir.While) -> Sequence[Hashable]:
        inner = ir.walk_all([statement]) if self.state else ()
        return list({self.elements[each]: None for each in inner if self.elements.get(each) in self.state})

    def statement(self, statement: ir.Statement) -> Sequence[Value]:
        if isinstance(statement, ir.Load) and statement in self.elements:
            return [self.loaded[self.elements[statement]]]
        if isinstance(statement, ir.Accumulate) and (key := self.elements.get(statement)):
            self.state[key] = self.builder.compute("add", self.state[key], self[statement.value])
            return ()
        # A `while` is left alone: it may be waiting for a signal handler to write an element.
        if not isinstance(statement, ir.For):
            return super().statement(statement)
        found = self._find_elements(statement)
        for key, (access, place) in found.items():
            if isinstance(access, ir.Load):
                self.loaded[key] = self._load(access, place)
            else:
                self.state[key] = self.builder.constant(0, access.value.type)
        results = super().statement(statement)
        for key, (access, place) in found.items():
            if isinstance(access, ir.Accumulate):
                self._add(statement, access, place, self.state.pop(key))
        return results

    def _find_elements(self, loop: ir.For) -> dict[Any, tuple[ir.Load | ir.Accumulate, ir.Locate]]:
        inner, found = ir.defined_in(loop.body), {}
        accesses = [each for each in ir.walk(loop.body) if isinstance(each, ir.Access)]
        kinds = {(each.buffer, type(each)) for each in accesses}
        for access in accesses:
            place = self.integers.place_of(access)
            if place is None or isinstance(access, ir.Store) or access in self.elements:
                continue
            is_alone = sum(buffer is access.buffer for buffer, _ in kinds) == 1
            if is_alone and inner.isdisjoint((access.buffer, *ir.operands_of(place))):
                self.elements[access] = key = loop, access.buffer, ir.operands_of(place)
                found[key] = access, place
        return found

    def _offset(self, place: ir.Locate) -> Value:
        indices, shape, strides = map(self.all, (place.indices, place.shape, place.strides))
        return self.builder.locate(self[place.start], indices, shape, strides, checked=False)

    def _load(self, access: ir.Load, place: ir.Locate) -> Value:
        """The loop may never come to the load, so its indices may be anything."""
        builder = self.builder
        inside = builder.are_inside(self.all(place.indices), self.all(place.shape))
        return builder.branch(
            inside,
            lambda: [builder.load(self[access.buffer], self._offset(place))],
            lambda: [builder.constant(0, access.result.type)],
        )[0]

    def _add(self, loop: ir.For, access: ir.Accumulate, place: ir.Locate, total: Value) -> None:
        """Only if the loop came to the addition, which has then checked the indices."""
        builder, buffer = self.builder, self[access.buffer]
        if access in loop.body.statements:
            came = builder.in_range(self[loop.start], self[loop.stop], self[loop.step])
        else:
            came = builder.compute("ne", total, builder.constant(0, total.type))

        def add() -> None:
            builder.add(ir.Accumulate(access.position, buffer, self._offset(place), total))

        builder.only_if(came, add)
