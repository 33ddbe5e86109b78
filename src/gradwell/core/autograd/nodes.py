"""The autograd graph. Edges point from results back to operands, so it holds no reference cycle."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.tensor import Tensor, new_tensor

# Where a gradient goes: to one result of a node, or to a leaf tensor.
Edge = tuple["Node | Tensor", int]
Hook = Callable[[Tensor], Tensor | None]

next_number = itertools.count().__next__


@dataclass(frozen=True)
class PartialGradient:
    """A gradient that is zero outside one part. A derivative returns it in place of a mostly empty tensor.

    The engine adds it into one buffer, so taking T slices of a tensor costs T slices and not T tensors.
    """

    values: Tensor
    whole_shape: tuple[int, ...]
    add_to: Callable[[Tensor, Tensor], Any]  # takes the whole and the values

    @classmethod
    def of_view(
        cls, values: Tensor, whole_shape: tuple[int, ...], view_of: Callable[[Tensor], Tensor]
    ) -> PartialGradient:
        return cls(values, whole_shape, lambda whole, part: view_of(whole).add_(part))


@dataclass(frozen=True)
class LeafHooks:
    on_gradient: dict[int, Hook] = field(default_factory=dict)
    after_accumulating: dict[int, Callable[[Tensor], Any]] = field(default_factory=dict)


class Node:
    """One recorded operation. Numbers rise with time, so a node's is above those of its operands."""

    __slots__ = ("__weakref__", "edges", "hooks", "layouts", "moment", "number", "retained")

    def __init__(self, edges: Sequence[Edge | None], layouts: Sequence[Layout | None]) -> None:
        self.edges = edges  # one for each operand
        self.layouts = layouts  # one for each result
        self.number = self.moment = next_number()  # `moment` decides which tapes saw it
        self.hooks: dict[Any, tuple[int, Hook]] | None = None  # each with the result that it watches
        self.retained: dict[int, weakref.ref[Tensor]] | None = None  # results that keep their gradient

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        """The gradient of each operand that `needs` one, or None for zero."""
        raise NotImplementedError

    def release(self) -> None:
        """Let go of the saved tensors."""

    def name(self) -> str:
        return type(self).__name__

    def retains(self, tensor: Tensor) -> bool:
        return any(kept() is tensor for kept in (self.retained or {}).values())

    @property
    def next_functions(self) -> tuple[tuple[Node | AccumulateGrad | None, int], ...]:
        edges = [edge or (None, 0) for edge in self.edges]
        return tuple((AccumulateGrad(to) if isinstance(to, Tensor) else to, index) for to, index in edges)

    def __repr__(self) -> str:
        return f"<{self.name()}>"


class Origin(Node):
    """The history of a function transform's own variable. Unlike a leaf, it gathers no `.grad`."""

    __slots__ = ()

    def __init__(self, layout: Layout) -> None:
        super().__init__((), (layout,))

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        return ()


class AddingNode(Node):
    """Its derivative adds into memory. Given an operand's gradient so far, it saves clearing and adding."""

    __slots__ = ()

    def add_back(self, grads: list[Tensor | None], borrow: Callable[[int], Tensor | None]) -> Sequence[Any]:
        """As `backward`. The result for an edge includes the sum that `borrow` gave for its position."""
        raise NotImplementedError

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        return self.add_back(grads, lambda position: None)


@dataclass(frozen=True, eq=False)
class AccumulateGrad:
    """How a leaf appears to code that walks `next_functions`."""

    variable: Tensor
    next_functions = ()


def edge_of(tensor: Tensor) -> Edge | None:
    node = tensor._node if tensor._base is None else tensor.grad_fn
    if node is not None:
        return node, tensor._output
    return (tensor, 0) if tensor._requires_grad else None


def set_history(tensor: Tensor, node: Node, output: int = 0) -> None:
    """Make a tensor the result of a node. If it kept its gradient before, it keeps the new one."""
    old = tensor._node
    if old is not None and old.retained and old.retains(tensor):
        node.retained = {**(node.retained or {}), output: old.retained.pop(tensor._output)}
    tensor._node, tensor._output, tensor._requires_grad = node, output, True


class Saved:
    """A tensor that a derivative needs, as it was when it was saved.

    It is kept apart from the user's object, which may be given other `.data`, and whose later history could
    point back at the node that holds this. `result` marks a result of that node itself.
    """

    __slots__ = ("counter", "leaf", "result", "tensor", "version")

    def __init__(self, tensor: Tensor, result: int | None = None) -> None:
        self.counter = counter = tensor._counter
        self.version = counter.version
        self.result = result
        self.tensor = twin = new_tensor(tensor._layout, tensor._storage, tensor._address, counter)
        self.leaf = None
        if result is None and tensor._node is not None:
            twin._node, twin._output, twin._requires_grad = tensor._node, tensor._output, True
        elif result is None and tensor._requires_grad:
            self.leaf = tensor  # its identity is where a higher derivative goes

    def unpack(self, owner: Node) -> Tensor:
        tensor, leaf = self.tensor, self.leaf
        if self.counter.version != self.version:
            raise RuntimeError(
                "One of the variables needed for gradient computation has been modified by an inplace "
                f"operation: {owner.name()} saved a {tensor.dtype.name} tensor of shape "
                f"{tuple(tensor.shape)} at version {self.version}, and it is now at version "
                f"{self.counter.version}. Change a clone of it instead."
            )
        if leaf is not None:
            if leaf._layout is tensor._layout and leaf._address == tensor._address:
                return leaf
            if modes.grad_enabled:
                raise RuntimeError(f"A tensor that {owner.name()} saved has since been given other `.data`.")
        if self.result is not None and owner.layouts[self.result] is not None:
            # Not `detach`, which inside `vmap` would cut the whole batch from its history too.
            tensor = new_tensor(tensor._layout, tensor._storage, tensor._address, self.counter)
            set_history(tensor, owner, self.result)
        return tensor


def already_released(node: Node) -> RuntimeError:
    return RuntimeError(
        f"Trying to backward through the graph a second time: {node.name()} has freed the tensors that it "
        "saved. Pass retain_graph=True to the first call, or detach() what is carried from one step to the "
        "next."
    )
