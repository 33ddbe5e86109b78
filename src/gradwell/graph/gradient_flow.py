"""Where gradients would flow in a graph that is traced without them, so that a saved graph can be trained.

A graph holds values alone. This notes the operands that `detach` or `no_grad` cut off, which a file can say.
It also notes each gap: a place whose gradient isn't that of its operations, as in an `autograd.Function`.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakValueDictionary

from gradwell.core.modes import modes, no_grad
from gradwell.core.primitive import View
from gradwell.core.tensor import Tensor
from gradwell.graph import ir
from gradwell.graph.errors import users_place
from gradwell.graph.provenance import work_at
from gradwell.graph.scopes import cell_of

if TYPE_CHECKING:
    from gradwell.graph.tracing import Trace

Edges = Mapping[Any, list[Any]]


class Gap(NamedTuple):
    """The gradients of `results` for `sources` aren't known. None stands for every buffer."""

    cause: str
    sources: Sequence[ir.Buffer] | None
    results: Sequence[ir.Buffer] | None


class GradientFlow:
    """Each trace has one, which notes nothing outside `watching`."""

    def __init__(self) -> None:
        self.is_on = False
        self.detached: dict[ir.Apply, list[int]] = {}  # the positions of the operands that get no gradient
        self._gaps: list[Gap] = []
        self._cut_off: WeakValueDictionary[int, Tensor] = WeakValueDictionary()  # by their ids
        self._is_passing = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Autograd records nothing inside, and yet only the traced code's own `no_grad` stops gradients."""
        with no_grad():
            self.is_on, modes.in_no_grad = True, False
            try:
                yield
            finally:
                self.is_on = False

    @contextmanager
    def passing(self) -> Iterator[None]:
        """For the copies of branches and loops, which eagerly would be the very tensors."""
        self._is_passing = True
        try:
            yield
        finally:
            self._is_passing = False

    def stops_at(self, tensor: Tensor) -> bool:
        is_off = modes.in_no_grad and not modes.grad_enabled and not self._is_passing
        return is_off or id(tensor) in self._cut_off

    def note_detached(self, tensor: Tensor) -> None:
        if self.is_on:
            self._cut_off[id(tensor)] = tensor

    def note_view(self, primitive: View, source: Tensor, view: Tensor) -> None:
        if self.is_on and (self.stops_at(source) or not (primitive.differentiable or self._is_passing)):
            self.note_detached(view)

    def note_node(self, node: ir.Apply, operands: Sequence[Any], targets: Sequence[Tensor] = ()) -> None:
        if not self.is_on:
            return
        read = {at: x for at, x in enumerate(operands) if _is_float(x) and not any(x is t for t in targets)}
        if stopped := [at for at, each in read.items() if self.stops_at(each)]:
            self.detached[node] = stopped
        if any(_is_float(each) and self.stops_at(each) for each in targets):
            sources = [*node.overwritten, *(node.operands[at].buffer for at in read if at not in stopped)]
            self._add("a write under `no_grad` or into a detached tensor", sources, _buffers_of(targets))
        if work_at(node.place).is_backward and not modes.grad_enabled:
            self.note_gap_everywhere("a gradient that is taken without `create_graph=True`")

    def note_gap(
        self, cause: str, inputs: Iterable[Any], results: Iterable[Any], has_place: bool = False
    ) -> None:
        """An operation has a gradient of its own."""
        if self.is_on:
            sources = _buffers_of(each for each in inputs if _is_float(each) and not self.stops_at(each))
            self._gaps.append(Gap(cause if has_place else _placed(cause), sources, _buffers_of(results)))

    def note_exchange(self, cause: str, old: Tensor, new: Tensor) -> None:
        """A tensor takes another's values, and not its history."""
        if self.is_on:
            self._add(cause, _buffers_of([old, new]), _buffers_of([new]))

    def note_carried(self, tensor: Tensor) -> None:
        """A loop carries it on where it lies, so no node could say that it was detached."""
        if id(tensor) in self._cut_off:
            self.note_exchange("a loop that detaches a tensor and carries it on", tensor, tensor)

    def note_gap_everywhere(self, cause: str) -> None:
        if self.is_on and all(each.sources is not None for each in self._gaps):
            self._add(cause, None, None)

    def _add(self, cause: str, sources: list[ir.Buffer] | None, results: list[ir.Buffer] | None) -> None:
        self._gaps.append(Gap(_placed(cause), sources, results))

    def gaps_in(
        self, nodes: list[ir.Node], given: Sequence[ir.Buffer], outputs: Sequence[ir.Buffer]
    ) -> list[Gap]:
        """Those that lie between the `given` buffers and the outputs' memories, in terms of just these."""
        if not self._gaps:
            return []
        sources_of, users_of = self._edges(nodes)
        given, outputs = ([x for x in each if x.layout.dtype.is_differentiable] for each in (given, outputs))
        found: dict[tuple[Any, ...], Gap] = {}
        for cause, sources, results in self._gaps:
            before = set(given) if sources is None else _reached(sources, sources_of)
            if starts := tuple(each for each in given if each in before):
                after = {
                    each.memory for each in (outputs if results is None else _reached(results, users_of))
                }
                if ends := tuple(each for each in outputs if each in after):
                    found.setdefault((starts, ends), Gap(cause, starts, ends))
        return list(found.values())

    def _edges(self, nodes: list[ir.Node]) -> tuple[Edges, Edges]:
        """Back to where gradients go, and on to where values do: a detached tensor can gain history."""
        links: list[tuple[Any, Any, bool]] = [
            (x, y, True) for _, sources, results in self._gaps for x in sources or () for y in results or ()
        ]
        for node in ir.walk(nodes):
            if isinstance(node, ir.Apply):
                stopped = self.detached.get(node, ())
                read = [(x.buffer, at not in stopped) for at, x in enumerate(node.operands) if _is_float(x)]
                read += [(each, True) for each in node.overwritten]
                links += [
                    (x, y.buffer, flows) for x, flows in read for y in node.results if y and _is_float(y)
                ]
            elif isinstance(node, ir.Branch | ir.Loop):
                joins = [join for join in node.joins if isinstance(join.result, ir.Buffer)]
                links += [(each, join.result, True) for join in joins for each in (join.first, join.second)]
        sources_of, users_of = defaultdict[Any, list[Any]](list), defaultdict[Any, list[Any]](list)
        for source, result, flows in links:
            sources_of[result] += [source] * flows
            users_of[source].append(result)
        return sources_of, users_of


def _is_float(value: Any) -> bool:
    layout = (
        value._layout if isinstance(value, Tensor) else value.layout if isinstance(value, ir.Ref) else None
    )
    return layout is not None and layout.dtype.is_differentiable


def _buffers_of(values: Iterable[Any]) -> list[ir.Buffer]:
    trace: Trace = modes.capture
    return [cell_of(trace.traced(each)).buffer for each in values if _is_float(each)]


def _placed(cause: str) -> str:
    """It goes into a file, so it leaves out the folder."""
    place = users_place()
    return f"{cause} ({os.path.basename(place.file)}:{place.line})" if place else cause


def _reached(starts: Iterable[ir.Buffer], edges: Edges) -> set[ir.Buffer]:
    reached, pending = set(), list(starts)
    while pending:
        if (buffer := pending.pop()) not in reached:
            reached.add(buffer)
            pending += edges.get(buffer, ())
    return reached
