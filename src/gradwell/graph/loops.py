"""Tracing a loop.

Nothing says in advance what a loop carries, so its body is traced until that settles: each attempt may find
more variables that change, more older tensors that are written, and more that need gradients. A carried
tensor has a buffer from before the loop, which the end of the body overwrites.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from gradwell.core.autograd.nodes import Edge, Node, edge_of, set_history
from gradwell.core.autograd.regions import layout_at
from gradwell.core.dispatch import apply
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.graph import ir
from gradwell.graph.branches import Variables, note_aliases, refuse_moves
from gradwell.graph.errors import refusal
from gradwell.graph.gradient_homes import handed_over, take_home
from gradwell.graph.gradients import Borrow, ControlNode, InnerPass, Seed, pull_back_in_place, sums_for
from gradwell.graph.joins import ABSENT, ZERO, Slot, meet, number_for, slot_for, write_into
from gradwell.graph.refusals import ambiguous_write
from gradwell.graph.scopes import Cell, Scope, cell_of, is_same_place, tensor_on
from gradwell.graph.symbols import Number
from gradwell.graph.tracing import Trace
from gradwell.ops.creation import EMPTY

Iteration = Callable[[Variables], tuple[Any, Variables]]

_MOST_ATTEMPTS = 32
_GRADS = "the gradients that the loop changes"


def trace_loop(condition: Any, state: Variables, body: Iteration, reverses: Scope | None = None) -> Variables:
    loop = _Loop(modes.capture, condition, state, body, reverses)
    for _ in range(_MOST_ATTEMPTS):
        if (results := loop.attempt()) is not None:
            return results
    raise refusal(
        "each iteration of this loop changes something that the one before it didn't.",
        "Keep what changes in a fixed set of variables.",
    )


class _Loop:
    def __init__(
        self, trace: Trace, condition: Any, state: Variables, body: Iteration, reverses: Scope | None
    ) -> None:
        self.trace, self.condition, self.body, self.reverses = trace, condition, body, reverses
        self.initial = {**state, _GRADS: {}}
        self.template = dict(self.initial)  # with a slot for each leaf that changes
        self.written: dict[Cell, None] = {}
        self.rewritten: dict[Tensor, None] = {}  # older tensors whose history the body changes
        self.has_grown = False

    def attempt(self) -> Variables | None:
        trace, self.has_grown = self.trace, False
        initial = self._by_slot(self.initial)
        homes = {slot: apply(EMPTY, (), (slot.layout,)) for slot in initial if slot.layout}
        for slot, home in homes.items():
            write_into(home, initial[slot])
        tracked: list[Any] = [*(slot for slot in homes if slot.requires_grad), *self.rewritten]
        entry = Node([], [each.layout if isinstance(each, Slot) else each._layout for each in tracked])
        starts = [_edge(initial[each] if isinstance(each, Slot) else each) for each in tracked]
        heads = {cell: cell.buffer.rewritten() for cell in (*self.written, *map(cell_of, homes.values()))}

        with trace.inside(Scope(trace.scope, self.reverses)) as scope:
            given = {slot: trace.register(slot.kind) for slot in initial if not slot.layout}
            for slot, home in homes.items():
                given[slot] = tensor_on(Cell(heads[cell_of(home)], scope))
                note_aliases(cell_of(given[slot]), [initial[slot]])
            for cell in self.written:
                trace.overwrite(cell, heads[cell])
            for index, each in enumerate(tracked):
                scope.note_history(tensor := given.get(each, each))
                set_history(tensor, entry, index)
            condition, final = self._run_body(scope, given)
            self._note_changes(scope, final)
            if self.has_grown:
                return None
            following = self._by_slot(final)
            ends = [_edge(following[each] if isinstance(each, Slot) else each) for each in tracked]
            frames = trace.register(int), trace.register(int)
            scope.save = ir.Save(*frames, [])
            trace.add(scope.save)
            last = self._carry(scope, given, following)
            numbers = {
                slot: trace.number(number_for(slot, following[slot])) for slot in given if not slot.layout
            }
            condition = trace.number(condition)

        goes_on, tape = trace.register(bool), trace.register(int)
        joins = [ir.Join(goes_on, trace.number(self.condition), condition)]
        joins += [ir.Join(each, 0, frames[0]) for each in (frames[1], tape)]
        results: dict[Slot, Any] = dict(homes)
        for slot, number in numbers.items():
            results[slot] = trace.register(slot.kind)
            first = trace.number(number_for(slot, initial[slot]))
            joins += [ir.Join(each, first, number) for each in (given[slot], results[slot])]
            if self.condition is True and not isinstance(number, Number) and following[slot] is not ABSENT:
                results[slot] = number
        ends_of_homes = {cell_of(homes[slot]): buffer for slot, buffer in last.items()}
        for cell, head in heads.items():
            joins.append(ir.Join(head, cell.buffer, ends_of_homes.get(cell) or scope.cells[cell][0]))
            trace.overwrite(cell, head)
            if cell in self.written:  # a later iteration overwrites any version that the body saved
                cell.version = scope.cells[cell][1] + 1
        trace.add(ir.Loop(goes_on, scope.nodes, tuple(joins)))
        for slot, home in homes.items():
            note_aliases(cell_of(home), [following[slot], None if self.condition is True else initial[slot]])
        if tracked:
            node = LoopNode(scope, entry, starts, ends, tape, self.condition is True)
            for index, each in enumerate(tracked):
                trace.scope.note_history(tensor := results.get(each, each))
                set_history(tensor, node, index)
        return self._unpack(results)

    def _by_slot(self, variables: Variables) -> dict[Slot, Any]:
        found: dict[Slot, Any] = {}

        def note(name: str, slot: Any, value: Any) -> None:
            if isinstance(slot, Slot):
                found[slot] = value

        for name, value in variables.items():
            meet(name, self.template[name], value, note)
        return found

    def _fill(self, values: dict[Slot, Any]) -> Variables:
        def fill(name: str, slot: Any, value: Any) -> Any:
            return values[slot] if isinstance(slot, Slot) else slot

        # Whatever has no slot in it stays the object that it was.
        return {name: meet(name, nest, self.initial[name], fill) for name, nest in self.template.items()}

    def _unpack(self, values: dict[Slot, Any]) -> Variables:
        variables = self._fill(values)
        for tensor, (grad, is_there) in variables.pop(_GRADS).items():
            self.trace.set_grad(tensor, None if grad is ZERO else grad, is_there)
        return variables

    def _run_body(self, scope: Scope, given: dict[Slot, Any]) -> tuple[Any, Variables]:
        condition, final = self.body(self._unpack(given))
        refuse_moves(scope)
        for tensor, state in scope.grads.items():
            if tensor not in self.initial[_GRADS]:
                self.template[_GRADS] = self.template[_GRADS] | {tensor: (state := _or_zero(state))}
                self.initial[_GRADS] = self.initial[_GRADS] | {tensor: state}
        return condition, {
            **final,
            _GRADS: {each: _or_zero(self.trace.grad_of(each)) for each in scope.grads},
        }

    def _note_changes(self, scope: Scope, final: Variables) -> None:
        def widen(name: str, old: Any, new: Any) -> Any:
            if new is ABSENT or (new is ZERO and old is ABSENT):
                return old
            if old is ABSENT and not isinstance(new, Tensor | int | float):
                self.has_grown = True
                return new
            slot = slot_for(name, old, new, in_loop=True)
            if isinstance(old, Slot) and (old.layout, old.kind, old.requires_grad) == (
                slot.layout,
                slot.kind,
                slot.requires_grad,
            ):
                return old
            self.has_grown = True
            return slot

        known = len(self.written) + len(self.rewritten)
        self.template = {name: meet(name, nest, final[name], widen) for name, nest in self.template.items()}
        self.written.update(dict.fromkeys(scope.cells))
        self.rewritten.update(dict.fromkeys(scope.rewritten()))
        self.has_grown |= len(self.written) + len(self.rewritten) > known

    def _carry(
        self, scope: Scope, given: dict[Slot, Any], following: dict[Slot, Any]
    ) -> dict[Slot, ir.Buffer]:
        """Copy the next iteration's tensors into their places, all at once, and give their buffers."""
        cells = {slot: cell_of(tensor) for slot, tensor in given.items() if slot.layout}
        changed = [cell for cell in cells.values() if cell.version]
        moves = {}
        for slot, cell in cells.items():
            value = following[slot]
            if isinstance(value, Tensor):
                if is_same_place(self.trace.traced(value), given[slot]):
                    self.trace.flow.note_carried(value)
                    continue
                source = cell_of(value)
                if cell in changed and (source.scope is not scope or source in cells.values()):
                    raise ambiguous_write()  # the next iteration would write into that other tensor
                with self.trace.flow.passing():
                    value = value.detach().clone() if source in cells.values() else value
            moves[slot] = value
        if any(alias.last_read > scope.first_number for cell in changed for alias in cell.aliases):
            raise ambiguous_write()
        # The gradient reads the cells of the body, which must go on holding what this iteration left there.
        places = {slot: Cell(cell.buffer, scope) for slot, cell in cells.items()}
        for slot, value in moves.items():
            write_into(tensor_on(places[slot]), value)
        return {slot: cell.buffer for slot, cell in places.items()}


def _edge(value: Any) -> Edge | None:
    return edge_of(value) if isinstance(value, Tensor) else None


def _or_zero(state: tuple[Tensor | None, Any]) -> tuple[Any, Any]:
    return ZERO if state[0] is None else state[0], state[1]


class LoopNode(ControlNode):
    """Its gradient is a loop over the frames of the tape, from the last to the first."""

    def __init__(
        self,
        scope: Scope,
        entry: Node,
        starts: list[Edge | None],
        ends: list[Edge | None],
        tape: Number,
        runs: bool,
    ) -> None:
        super().__init__(scope.first_number, ends, entry.layouts)
        self.outside = [edge for edge in self.edges if edge and edge[0] is not entry]
        self.edges = [*self.outside, *starts]
        self.scope, self.entry, self.ends, self.tape = scope, entry, ends, tape
        self.runs = runs  # at least once

    def reverse(
        self, grads: list[Tensor | None], conditions: list[Any], needs: tuple[bool, ...], borrow: Borrow
    ) -> list[Seed]:
        trace: Trace = modes.capture
        sums = sums_for([edge for edge, need in zip(self.outside, needs) if need], borrow)
        entries = [(self.entry, index) for index in range(len(grads))]
        carried: dict[Edge, Tensor] = {edge: take_home(grads, edge[1], layout_at(edge)) for edge in entries}

        def body(state: Variables) -> tuple[Any, Variables]:
            assert self.scope.save is not None
            before = trace.register(int)
            trace.scope.restore = ir.Restore(state["frame"], before, self.scope.save.values, {})
            trace.add(trace.scope.restore)
            reached = dict(zip(sums, state["reached"])) | dict.fromkeys(carried, False)
            walk = InnerPass(self.first_number, self.ends, reached)
            pull_back_in_place(walk, [*map(handed_over, carried.values())], state["carried"], sums, carried)
            return before != 0, {
                "frame": before,
                "carried": [reached[edge] for edge in carried],
                "reached": [reached[edge] for edge in sums],
            }

        state: Variables = {"frame": self.tape, "carried": conditions, "reached": [False] * len(sums)}
        state = trace_loop(self.runs or self.tape != 0, state, body, self.scope)
        found = dict(zip(sums, zip(sums.values(), state["reached"])))
        return [
            *(found.get(edge, (None, False)) for edge in self.outside),
            *zip(carried.values(), state["carried"]),
        ]
