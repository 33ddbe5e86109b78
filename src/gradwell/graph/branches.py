"""Tracing a branch. Each side copies what it gives into tensors that are made before the branch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradwell.core.autograd.nodes import Edge, edge_of, set_history
from gradwell.core.autograd.regions import layout_at
from gradwell.core.dispatch import apply
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.graph import ir
from gradwell.graph.errors import refusal
from gradwell.graph.gradient_homes import handed_over, take_home
from gradwell.graph.gradients import Borrow, ControlNode, InnerPass, Seed, pull_back_in_place, sums_for
from gradwell.graph.joins import ZERO, Slot, is_missing, meet, number_for, slot_for, write_into
from gradwell.graph.scopes import Cell, Scope, cell_of
from gradwell.graph.symbols import Number, symbols_in
from gradwell.graph.tracing import Trace
from gradwell.ops.creation import EMPTY

Variables = dict[str, Any]


def trace_branch(
    condition: Any, sides: Sequence[Callable[[], Variables]], reverses: Sequence[Scope | None] = (None, None)
) -> Variables:
    trace: Trace = modes.capture
    condition, scopes, outcomes = trace.number(condition), [], []
    rewritten: dict[Tensor, None] = {}
    for side, forward in zip(sides, reverses):
        with trace.inside(Scope(trace.scope, forward)) as scope:
            outcomes.append(side())
            rewritten.update(dict.fromkeys(scope.rewritten()))
            refuse_moves(scope)
        scopes.append(scope)
    merger = _Merger(trace, scopes)
    variables = {
        name: meet(name, value, outcomes[1][name], merger.merge) for name, value in outcomes[0].items()
    }
    grads = {tensor: merger.merge_grads(tensor) for scope in scopes for tensor in scope.grads}
    merger.finish(condition, list(rewritten))
    for tensor, state in grads.items():
        trace.set_grad(tensor, *state)
    return variables


def refuse_moves(scope: Scope) -> None:
    if scope.moved_a_tensor():
        raise refusal(
            "a branch or a loop on a tensor's value gives an older tensor another shape or other `.data`.",
            "Write into it with `copy_`, or put the new tensor in a variable.",
        )


def note_aliases(cell: Cell, sources: Sequence[Any]) -> None:
    """Note that eagerly the cell might be the memory of any of these values."""
    for source in sources:
        if isinstance(source, Tensor):
            for other in {cell_of(source), *cell_of(source).aliases} - {cell}:
                cell.aliases.add(other)
                other.aliases.add(cell)


class _Merger:
    def __init__(self, trace: Trace, scopes: list[Scope]) -> None:
        self.trace, self.scopes = trace, scopes
        self.merged: dict[tuple[int, int], tuple[Any, Slot, tuple[Any, Any]]] = {}
        self.unaliased: set[Tensor] = set()

    def merge(self, name: str, a: Any, b: Any) -> Any:
        present = [each for each in (a, b) if not is_missing(each)]
        if not present or (len(present) == 1 and not (a is ZERO or b is ZERO) and self._is_older(present[0])):
            return present[0] if present else ZERO
        if (id(a), id(b)) not in self.merged:
            slot = slot_for(name, a, b, in_loop=False)
            result = apply(EMPTY, (), (slot.layout,)) if slot.layout else self.trace.register(slot.kind)
            self.merged[id(a), id(b)] = result, slot, (a, b)
        return self.merged[id(a), id(b)][0]

    def merge_grads(self, tensor: Tensor) -> tuple[Tensor | None, Any]:
        states = [scope.grads.get(tensor) or self.trace.grad_of(tensor) for scope in self.scopes]
        first, second = ((ZERO if grad is None else grad, is_there) for grad, is_there in states)
        grad, is_there = meet("a gradient", first, second, self.merge)
        self.unaliased.add(grad)
        return None if grad is ZERO else grad, is_there

    def _is_older(self, value: Any) -> bool:
        if isinstance(value, Tensor):
            homes = [
                cell_of(self.trace.traced(value)).scope,
                *[each.scope for each in symbols_in(value._address).values()],
            ]
            if value._node is not None and value._node.number > self.scopes[0].first_number:
                return False
        else:
            homes = [each.scope for each in symbols_in(value).values()]
        return all(home is None or home.is_open for home in homes)

    def finish(self, condition: Any, rewritten: list[Tensor]) -> None:
        trace, merged = self.trace, self.merged.values()
        tensors = [(result, values) for result, slot, values in merged if slot.layout]
        numbers, edges = [], []
        for side, scope in enumerate(self.scopes):
            with trace.inside(scope):
                given = [values[side] for _, values in tensors]
                edges.append(
                    [edge_of(each) if isinstance(each, Tensor) else None for each in (*given, *rewritten)]
                )
                for (result, _), value in zip(tensors, given):
                    write_into(result, value)
                numbers.append(
                    [
                        trace.number(number_for(slot, values[side]))
                        for _, slot, values in merged
                        if not slot.layout
                    ]
                )
        registers = [result for result, slot, _ in merged if not slot.layout]
        joins = [ir.Join(*each) for each in zip(registers, *numbers)]
        for cell in self.scopes[0].cells | self.scopes[1].cells:
            ends = [scope.cells.get(cell, (cell.buffer, cell.version)) for scope in self.scopes]
            is_written = any(buffer is not cell.buffer for buffer, _ in ends)
            trace.overwrite(cell, cell.buffer.rewritten() if is_written else cell.buffer)
            cell.version = max(version for _, version in ends)
            joins += [ir.Join(cell.buffer, ends[0][0], ends[1][0])] * is_written
        trace.add(ir.Branch(condition, self.scopes[0].nodes, self.scopes[1].nodes, tuple(joins)))
        for result, values in tensors:
            note_aliases(cell_of(result), () if result in self.unaliased else values)
        results = [*(result for result, _ in tensors), *rewritten]
        if any(map(any, edges)):
            olds = {edge: at for at, each in enumerate(rewritten, len(tensors)) if (edge := edge_of(each))}
            node = BranchNode(condition, self.scopes, edges, results, olds)
            for index, result in enumerate(results):
                if edges[0][index] or edges[1][index]:
                    trace.scope.note_history(result)
                    set_history(result, node, index)


class BranchNode(ControlNode):
    """Its gradient is a branch on the same condition."""

    def __init__(
        self,
        condition: Number,
        scopes: list[Scope],
        roots: list[list[Edge | None]],
        results: list[Tensor],
        rewritten: dict[Edge, int],
    ) -> None:
        super().__init__(scopes[0].first_number, [*roots[0], *roots[1]], [each._layout for each in results])
        self.condition, self.scopes, self.roots = condition, scopes, roots
        self.rewritten = rewritten  # for the old value of a tensor that it writes, which result is the new

    def reverse(
        self, grads: list[Tensor | None], conditions: list[Any], needs: tuple[bool, ...], borrow: Borrow
    ) -> list[Seed]:
        needed = dict.fromkeys(edge for edge, need in zip(self.edges, needs) if need and edge)
        # A written tensor's gradient becomes that of its old value where it lies.
        passed = {edge: at for edge, at in self.rewritten.items() if edge in needed and grads[at] is not None}
        carried = {edge: take_home(grads, at, layout_at(edge)) for edge, at in passed.items()}
        sums = sums_for([edge for edge in needed if edge not in carried], borrow)

        def side(roots: list[Edge | None]) -> Variables:
            reached, given = dict.fromkeys(needed, False), list(grads)
            for edge, at in passed.items():
                given[at] = handed_over(carried[edge])
            pull_back_in_place(InnerPass(self.first_number, roots, reached), given, conditions, sums, carried)
            return {"reached": list(reached.values())}

        sides = [lambda: side(self.roots[0]), lambda: side(self.roots[1])]
        reached, homes = trace_branch(self.condition, sides, self.scopes)["reached"], sums | carried
        found = {edge: (homes[edge], is_there) for edge, is_there in zip(needed, reached)}
        return [found.get(edge, (None, False)) if edge else (None, False) for edge in self.edges]
