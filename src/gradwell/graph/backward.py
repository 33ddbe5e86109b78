"""The gradient of a captured function that is called from eager code.

It is a second graph, traced from the autograd nodes that the capture left. What it reads of the first graph
becomes an output of that one, which each call saves for its own backward pass.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gradwell.core.autograd.nodes import AddingNode, Edge, Node, Saved, already_released
from gradwell.core.autograd.ownership import is_unshared
from gradwell.core.autograd.regions import edges_leaving, layout_at
from gradwell.core.autograd.views import CopySlices
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor, new_tensor
from gradwell.graph import ir
from gradwell.graph.errors import CaptureError, refusal
from gradwell.graph.gradients import ControlNode, InnerPass
from gradwell.graph.passes import optimize
from gradwell.graph.program import Program
from gradwell.graph.scopes import Cell, Scope, cell_of, tensor_on
from gradwell.graph.symbols import sorts_in
from gradwell.graph.tracing import Trace
from gradwell.ops.creation import EMPTY

Seeded = tuple[int, ...]  # which of the outputs have gradients


@dataclass(frozen=True)
class _Pullback:
    """From the residuals and the seeds to the gradients, and the condition of each."""

    body: ir.Body
    seeded: Seeded
    gradients: list[ir.Ref | None]
    spent: frozenset[ir.Value]  # the seeds that it writes, or gives back as gradients


class Backward:
    """The graph for all outputs is traced at once. One for fewer is traced when it is first needed."""

    def __init__(self, trace: Trace, roots: Sequence[Edge], sources: Mapping[Edge, Any]) -> None:
        self._edges = [edge for edge in edges_leaving(trace.root.first_number, roots) if edge in sources]
        self.sources = [sources[edge] for edge in self._edges]
        self.layouts = [layout_at(edge).like() for edge in roots]
        self.errors: dict[int, BaseException] = {}  # of the outputs that can't be differentiated
        self._trace: Trace | None = trace
        self._roots = roots
        trace.root.is_open = False
        whole = self._trace_or_note(tuple(range(len(roots))))
        if whole is None and len(roots) > 1:
            whole = self._trace_or_note(tuple(at for at in range(len(roots)) if self._trace_or_note((at,))))
        self.residuals = self._residuals_of(whole) if whole else []
        self._whole = whole and self._finished(whole)
        self._parts: dict[Seeded, _Pullback] = {}
        self._tape_length = self._count_saved()
        if not whole or len(whole.seeded) < 2:
            self._trace, self._roots, self._edges = None, (), []

    def _trace_or_note(self, seeded: Seeded) -> _Pullback | None:
        try:
            return self._trace_pullback(seeded) if seeded else None
        except CaptureError:
            raise
        except RuntimeError as error:  # as eagerly, this is an error only if the gradient is asked for
            if len(seeded) == 1:
                self.errors[seeded[0]] = error.with_traceback(None)
            return None

    def _trace_pullback(self, seeded: Seeded) -> _Pullback:
        trace = self._trace
        assert trace is not None
        seeds = [ir.Buffer(self.layouts[at]) for at in seeded]
        reached = dict.fromkeys(self._edges, False)
        with trace.inside(Scope(None, trace.root)) as scope:
            roots = [self._roots[at] for at in seeded]
            # The gradient of a write works in place, so it gets its seed as its own.
            cells = [
                Cell(seed, scope if isinstance(node, CopySlices | ControlNode | AddingNode) else None)
                for seed, (node, _) in zip(seeds, roots)
            ]
            walk = InnerPass(trace.root.first_number, roots, reached)
            found = walk.pull_back([*map(tensor_on, cells)], [True] * len(cells))
            gradients = [
                _own_memory(trace, found[edge], scope) if edge in found else None for edge in self._edges
            ]
            written = [cell.buffer for cell in scope.cells]
            conditions = [trace.number(each) for each in reached.values()]
            if scope.grads:
                raise refusal(
                    "a custom `backward` sets the `.grad` of a tensor.", "Return the gradient instead."
                )
        outputs = [*(ref.buffer for ref in gradients if ref), *written, *conditions]
        given_back = {ref.buffer for ref in gradients if ref}
        spent = [seed for seed, cell in zip(seeds, cells) if cell.buffer is not seed or seed in given_back]
        return _Pullback(trace.body(scope, seeds, outputs), seeded, gradients, frozenset(spent))

    def _residuals_of(self, pullback: _Pullback) -> list[ir.Value]:
        body = pullback.body
        known = {*body.inputs, *body.constants}
        needed = optimize(body)
        free = ir.free_values([*needed.prelude, *needed.nodes], needed.outputs)
        return [value for value in free if value not in known and sorts_in(value) != {"size"}]

    def _finished(self, pullback: _Pullback) -> _Pullback:
        return replace(
            pullback, body=optimize(replace(pullback.body, inputs=(*self.residuals, *pullback.body.inputs)))
        )

    def _count_saved(self) -> int:
        nodes = ir.walk(self._trace.root.nodes) if self._trace else ()
        return sum(len(node.values) for node in nodes if isinstance(node, ir.Save))

    def pullback_for(self, seeded: Seeded) -> _Pullback:
        for at in seeded:
            if at in self.errors:
                raise type(self.errors[at])(*self.errors[at].args)
        assert self._whole is not None
        if seeded != self._whole.seeded and seeded not in self._parts:
            assert self._trace is not None
            with self._trace.active():
                part = self._trace_pullback(seeded)
            # A custom backward may want other things when a gradient is missing. Then it gets zeros.
            fits = (
                set(self._residuals_of(part)) <= set(self.residuals)
                and self._count_saved() == self._tape_length
            )
            self._parts[seeded] = self._finished(part) if fits else self._whole
        return self._parts.get(seeded, self._whole)


def _own_memory(trace: Trace, gradient: Tensor, scope: Scope) -> ir.Ref:
    ref = trace.read(gradient)
    return (
        ref if cell_of(gradient).scope is scope and type(ref.offset) is int else trace.read(gradient.clone())
    )


class CapturedNode(Node):
    """The history of one call."""

    __slots__ = ("programs", "residuals", "tapes")

    def __init__(
        self,
        edges: Sequence[Edge | None],
        layouts: Sequence[Layout],
        programs: Callable[[Seeded], tuple[_Pullback, Program]],
        residuals: Sequence[Any],
        tapes: Any,
    ) -> None:
        Node.__init__(self, edges, layouts)
        self.programs, self.tapes = programs, tapes
        self.residuals: Sequence[Any] | None = residuals and [
            Saved(each) if isinstance(each, Tensor) else each for each in residuals
        ]

    def name(self) -> str:
        return "CapturedBackward"

    def release(self) -> None:
        if self.residuals:
            self.residuals = self.tapes = None

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        if self.residuals is None:
            raise already_released(self)
        pullback, program = self.programs(tuple([at for at, grad in enumerate(grads) if grad is not None]))
        if modes.grad_enabled:
            raise NotImplementedError(
                "The gradient of a captured function can't be differentiated again from outside it. Take the "
                "first gradient inside the captured function, or call that under gw.debug.run_eagerly()."
            )
        held = [each.unpack(self) if isinstance(each, Saved) else each for each in self.residuals]
        storages = {memory: make() for memory, make in zip(program.made, program.makers)}
        spent: dict[ir.Value, Tensor] = {}
        for at, seed in zip(pullback.seeded, pullback.body.inputs[len(held) :]):
            is_spent = seed in pullback.spent
            is_usable = grads[at] is not None and (not is_spent or is_unshared(grads, at))
            grad, layout = grads[at], program.sized(seed.layout)  # type: ignore[union-attr]
            fits = is_usable and grad._layout is layout  # type: ignore[union-attr]
            held.append(grad if fits else apply(EMPTY, (), (layout,)).copy_(0 if grad is None else grad))
            if is_spent:
                spent[seed] = held[-1]
        values = [each._address if isinstance(each, Tensor) else each for each in held]
        conditions = program.run(*values, *[storage.address for storage in storages.values()])
        gradients: list[Tensor | None] = [None] * len(self.edges)
        for at, (ref, is_there) in enumerate(zip(pullback.gradients, conditions)):
            if ref and is_there:
                if (home := spent.get(ref.buffer.memory)) is None:
                    storage = storages[ref.buffer.memory]
                    address = storage.address
                else:
                    storage, address = home._storage, home._address
                gradients[at] = new_tensor(program.sized(ref.layout), storage, address + ref.offset, storage)
        return gradients
