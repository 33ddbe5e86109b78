"""What a traced call leaves behind: its result, and what it set on tensors from outside.

Each tensor in those is described by how to make it after a run.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gradwell.core.autograd.nodes import Edge, edge_of
from gradwell.core.autograd.views import unwind
from gradwell.core.layout import Layout
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor
from gradwell.graph import ir
from gradwell.graph.errors import Place, refusal
from gradwell.graph.nests import leaves, map_leaves
from gradwell.graph.scopes import cell_of
from gradwell.graph.shadows import Shadow, hooks_of
from gradwell.graph.symbols import Number
from gradwell.graph.tracing import Trace


@dataclass(frozen=True)
class Input:
    """What the graph takes for granted of a tensor from outside."""

    buffer: ir.Buffer
    is_found: bool  # whether a variable leads to it
    has_spec: bool
    requires_grad: bool
    is_leaf: bool
    hooks: tuple[Any, ...]
    reads_grad: bool
    old_grad: int | None  # which input that is
    is_written: bool
    counts_writes: bool  # not if they go through `.data`
    overlaps: list[int]
    storage_seen: tuple[int, int] | None


@dataclass(frozen=True, eq=False)
class Given:
    """The tensor from outside itself, or another outside object, which the guards find."""

    position: int
    is_tensor: bool = True


@dataclass(frozen=True, eq=False)
class Computed:
    """A number among the graph's outputs."""

    position: int


@dataclass(frozen=True, eq=False)
class Made:
    """A new tensor, on the memory of a buffer."""

    memory: ir.Buffer
    layout: Layout
    offset: int | Computed
    kind: type[Tensor]
    requires_grad: bool  # as a leaf


@dataclass(frozen=True, eq=False)
class Viewed:
    """A view that is taken again, so that autograd knows of its base."""

    base: Given | Made
    steps: list[tuple[Primitive, tuple[Any, ...], tuple[Any, ...]]]


@dataclass(frozen=True)
class Assignment:
    owner: Given | Made | Viewed
    attribute: str
    value: Any
    condition: bool | Computed = True  # else it gets None


class Outcome:
    def __init__(
        self, trace: Trace, result: Any, is_outside: Callable[[Any], bool], place: Place | None
    ) -> None:
        self._trace, self._place = trace, place
        self.shadows: list[Shadow] = []
        self.objects: list[Any] = []
        self.outputs: list[Any] = []  # of the graph
        self.made: list[Made] = []
        self.assignments: list[Assignment] = []
        self.differentiable: list[tuple[Given | Made, Edge]] = []  # what gets history from the call
        self.sources: dict[Edge, Given | Made] = {}  # where its gradients can go
        self._numbers = 0
        self._described: dict[int, tuple[Any, Tensor]] = {}
        self._is_outside = is_outside
        tensors = [trace.traced(each) for each in leaves(result, is_outside) if isinstance(each, Tensor)]
        self._owners = [
            id(each if each._base is None else each._base)
            for each in {id(each): each for each in tensors}.values()
        ]
        self.result = map_leaves(self._leaf, result, is_outside)
        self.add_touched()
        for at, shadow in enumerate(self.shadows):  # which may grow
            self._note_changes(shadow, Given(at))
        self.outputs += [
            shadow.cell.buffer for shadow in self.shadows if shadow.cell.buffer is not shadow.input
        ]

    def add_touched(self) -> None:
        for shadow in list(self._trace.shadows.values()):
            if shadow.twin is not None:
                self._tensor(shadow.tensor)

    def settle(self) -> None:
        """Describe the inputs, and let go of the trace and its tensors."""
        positions = {shadow.cell: at for at, shadow in enumerate(self.shadows)}
        self.inputs = [
            Input(
                buffer=shadow.input,
                is_found=self._is_outside(shadow.tensor),
                has_spec=shadow.layout is not None,
                requires_grad=shadow.start._requires_grad,
                is_leaf=shadow.is_leaf,
                hooks=hooks_of(shadow.start._hooks),
                reads_grad=shadow.reads_grad,
                old_grad=positions[shadow.old_grad.cell] if shadow.old_grad else None,
                is_written=shadow.cell.buffer is not shadow.input,
                counts_writes=shadow.cell.version > 0,
                overlaps=[positions[cell] for cell in shadow.cell.overlaps],
                storage_seen=shadow.storage_seen,
            )
            for shadow in self.shadows
        ]
        self.with_history = [each for each, _ in self.differentiable]
        self.objects = [None] * len(self.objects)
        del self.shadows, self.sources, self.differentiable, self._trace, self._described, self._is_outside

    def exposed(self) -> list[Tensor]:
        """The outside tensors that a copy couldn't stand in for: the call changes them or hands them out."""
        ends = [self.result, *((each.owner, each.value) for each in self.assignments)]
        found = [each.base if isinstance(each, Viewed) else each for each in leaves(ends)]
        positions = {each.position for each in found if isinstance(each, Given) and each.is_tensor}
        memories = {each.memory for each in self.made}
        return [
            shadow.tensor
            for at, shadow in enumerate(self.shadows)
            if at in positions or shadow.input in memories or shadow.cell.buffer is not shadow.input
        ]

    def assign(self, owner: Any, attribute: str, value: Any) -> None:
        """Set an attribute of an outside object after each run."""
        self.assignments.append(Assignment(self._leaf(owner), attribute, self._leaf(value)))

    def number(self, number: Any) -> Any:
        if not isinstance(number, Number):
            return number
        self.outputs.append(number)
        self._numbers += 1
        return Computed(self._numbers - 1)

    def _leaf(self, leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return self._tensor(leaf)
        if self._is_outside(leaf) and not isinstance(leaf, Number):
            self.objects.append(leaf)
            return Given(len(self.objects) - 1, is_tensor=False)
        return self.number(self._trace.number(leaf))

    def _tensor(self, tensor: Tensor) -> Any:
        if id(tensor) not in self._described:
            self._described[id(tensor)] = self._describe(self._trace.traced(tensor)), tensor
            described = self._described[id(tensor)][0]
            if isinstance(described, Made) and tensor._grad is not None:
                self.assignments.append(Assignment(described, "_grad", self._tensor(tensor._grad)))
            if not isinstance(described, Given):
                self._note_extras(tensor, described)
        return self._described[id(tensor)][0]

    def _note_extras(self, tensor: Tensor, described: Made | Viewed) -> None:
        """What the user's code attached to a new tensor."""
        if tensor._node is not None and tensor._node.retains(tensor):
            raise refusal(
                "a result retains its gradient, but a `backward()` from outside doesn't stop inside a graph.",
                "Call `retain_grad()` on the result outside, or return its `.grad` and its `detach()`.",
                self._place,
            )
        if attributes := vars(tensor):
            found = map_leaves(self._leaf, attributes, self._is_outside)
            self.assignments.append(Assignment(described, "__dict__", found))

    def _describe(self, tensor: Tensor) -> Given | Made | Viewed:
        if shadow := self._trace.shadows.get(id(tensor)):
            shadow.get("_layout")
            self.shadows.append(shadow)
            given = Given(len(self.shadows) - 1)
            self.sources[shadow.start._node or tensor, 0] = given
            return given
        base, path = tensor._base, tensor._path if tensor._base is not None else None
        if base is not None and path and (cell_of(base).shadow or self._owners.count(id(base)) > 1):
            start, _, steps = unwind(path)
            if start is base._layout and cell_of(base) is cell_of(tensor):
                taken = [
                    (view, tuple(self.number(self._trace.number(n)) for n in numbers), fixed)
                    for view, numbers, fixed in steps
                ]
                return Viewed(self._tensor(base), taken)
        edge = edge_of(tensor)
        made = self._memory_of(tensor, tensor.__class__, requires_grad=edge is not None and edge[0] is tensor)
        if made.requires_grad:
            self.sources[tensor, 0] = made
        elif edge:
            self.differentiable.append((made, edge))
        return made

    def _memory_of(self, tensor: Tensor, kind: type[Tensor] = Tensor, requires_grad: bool = False) -> Made:
        ref = self._trace.read(tensor)
        self.outputs.append(ref.buffer)
        self.made.append(Made(ref.buffer.memory, ref.layout, self.number(ref.offset), kind, requires_grad))
        return self.made[-1]

    def _note_changes(self, shadow: Shadow, given: Given) -> None:
        twin, start = shadow.twin, shadow.start
        assert twin is not None
        if hooks_of(twin._hooks) != hooks_of(start._hooks) or (start._node and start._node.hooks):
            raise refusal(
                "this function registers a hook on a tensor from outside.",
                "Register it before the call.",
                self._place,
            )
        if (
            cell_of(twin) is not shadow.cell
            or twin._layout is not start._layout
            or twin._address is not start._address
        ):
            self.assignments.append(Assignment(given, "data", self._memory_of(twin)))
        if twin._node is not start._node and twin._node is not None:
            if shadow.cell.overlaps:
                raise refusal(
                    "this function writes a value that needs gradients into a tensor that overlaps another "
                    "of its inputs.",
                    "Pass the base of both, and take the views inside the function.",
                    self._place,
                )
            self.differentiable.append((given, (twin._node, twin._output)))
        elif twin._node is not start._node or twin._requires_grad != start._requires_grad:
            self.assignments += [
                Assignment(given, "_node", None),
                Assignment(given, "_requires_grad", twin._requires_grad),
            ]
        old = shadow.old_grad and shadow.old_grad.tensor
        if shadow.knows_grad and not (shadow.reads_grad and twin._grad is old and shadow.has_grad is True):
            grad = None if twin._grad is None else self._tensor(twin._grad)
            self.assignments.append(
                Assignment(given, "_grad", grad, self.number(self._trace.number(shadow.has_grad)))
            )
