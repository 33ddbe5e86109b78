"""`checkpoint` inside a trace. The second run is traced too, and its memory is rewound by swapping cells."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from gradwell.core.autograd.checkpoint import Segment
from gradwell.core.autograd.nodes import Edge, Node, next_number
from gradwell.core.autograd.rewinding import Past
from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor
from gradwell.graph import ir
from gradwell.graph.gradients import Borrow, ControlNode, InnerPass, Seed
from gradwell.graph.scopes import Cell, TracedStorage, cell_of, tensor_on
from gradwell.graph.tracing import Trace


def _copy(tensor: Tensor) -> Tensor:
    """With the same strides, since views of the original will be laid over it."""
    return tensor.new_empty_strided(tensor._layout.shape, tensor._layout.strides).copy_(tensor)


class _TracedPast(Past):
    def __init__(self, ignored: Tensor | None) -> None:
        super().__init__(ignored)
        self.trace: Trace = modes.capture
        self._start = len(self.trace.scope.nodes)
        self._buffers: dict[Any, ir.Buffer] = {}  # what each storage held when it was first used
        self._targets: set[Any] = set()

    def _note(self, tensor: Tensor) -> bool:
        scope = cell_of(self.trace.traced(tensor)).scope
        return (scope is None or scope.first_number < self.first_number) and super()._note(tensor)

    def _touch(self, tensor: Tensor, writes: bool) -> None:
        self._buffers.setdefault(tensor._storage, cell_of(tensor).buffer)
        if writes:
            self._targets.add(tensor._storage)

    def close(self) -> None:
        """A write may be in a branch or a loop, so the copies are put in ahead of the whole run."""
        super().close()
        scope = self.trace.scope
        nodes = scope.nodes[self._start :]
        inner = {value for node in ir.walk(nodes) for value in ir.results_of(node)}
        for storage, buffer in self._buffers.items():
            if storage in self._targets and buffer not in inner:
                with self.trace.before(nodes[0], scope):
                    self.written[storage] = _copy(tensor_on(Cell(buffer, storage.cell.scope)))

    @contextmanager
    def rewound(self) -> Iterator[None]:
        for tensor in self.tensors if self.trace.scope.parent else ():
            self.trace.scope.note_history(tensor)  # as it is now, or the open block would seem to change it
        with super().rewound():
            yield

    def _rewind_memory(self, undo: ExitStack) -> None:
        undo.callback(setattr, self.trace, "replay", self.trace.replay)
        self.trace.replay = next_number()
        for storage, old in self.written.items():
            assert isinstance(storage, TracedStorage)
            undo.callback(setattr, storage, "cell", storage.cell)
            storage.cell = cell_of(_copy(old))


class TracedSegment(Segment):
    def __init__(self, call: Callable[[], Any], ignored: Tensor | None) -> None:
        super().__init__(call, _TracedPast(ignored), compares_values=False)

    def node(self, roots: Sequence[Edge], layouts: Sequence[Layout]) -> Node:
        return _SegmentNode(self, roots, layouts)


class _SegmentNode(ControlNode):
    def __init__(self, segment: Segment, roots: Sequence[Edge], layouts: Sequence[Layout]) -> None:
        super().__init__(segment.past.first_number, roots, layouts)
        self.segment = segment

    def name(self) -> str:
        return "CheckpointBackward"

    def reverse(
        self, grads: list[Tensor | None], conditions: list[Any], needs: tuple[bool, ...], borrow: Borrow
    ) -> list[Seed]:
        trace: Trace = modes.capture
        reached = {edge: False for edge, need in zip(self.edges, needs) if edge and need}
        trace.add(mark := ir.Mark())
        with self.segment.replayed() as (first, roots):
            walk = InnerPass(first, roots, reached)
            for edge in reached:
                walk.start_sum(edge, borrow(edge))
            found = walk.pull_back(grads, conditions)
        trace.add(ir.Release(mark))
        return [(found[edge], reached[edge]) if edge in found else (None, False) for edge in self.edges]
