"""Backward passes inside a trace.

Eagerly, what only an untaken branch used gets no gradient at all: its `.grad` stays None, an optimiser leaves
it alone, and an infinite slope behind it does no harm. So here each gradient has a condition under which it
is there. Where it isn't, it holds zeros, and the derivatives behind it are skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any

from gradwell.core.autograd.accumulation import add_gradient
from gradwell.core.autograd.engine import Pass
from gradwell.core.autograd.nodes import (
    AddingNode,
    Edge,
    Node,
    PartialGradient,
    already_released,
    set_history,
)
from gradwell.core.autograd.ownership import is_unshared
from gradwell.core.autograd.recording import PrimitiveNode
from gradwell.core.autograd.regions import edges_leaving, is_outside, layout_at
from gradwell.core.autograd.views import CopySlices
from gradwell.core.layout import Layout
from gradwell.core.modes import modes, no_grad
from gradwell.core.tensor import Tensor
from gradwell.graph.errors import CaptureError, refusal
from gradwell.graph.gradient_homes import bring_home, handed_over, take_home
from gradwell.graph.joins import ZERO
from gradwell.graph.scopes import cell_of

Seed = tuple[Any, Any]  # a gradient or None, and the condition under which it is there
Borrow = Callable[[Edge], Tensor | None]  # hands over an edge's sum so far, if nothing else can see it


class ControlNode(Node):
    """The history of a branch or a loop. It keeps the nodes that were made inside, and walks them itself."""

    def __init__(
        self, first_number: int, roots: Sequence[Edge | None], layouts: Sequence[Layout | None]
    ) -> None:
        super().__init__(edges_leaving(first_number, roots), layouts)
        self.first_number, self.is_released = first_number, False

    def reverse(
        self, grads: list[Tensor | None], conditions: list[Any], needs: tuple[bool, ...], borrow: Borrow
    ) -> list[Seed]:
        """It may take gradients out of `grads`. Whatever it borrows must be part of that edge's result."""
        raise NotImplementedError

    def release(self) -> None:
        self.is_released = True


def _no_second_derivative() -> CaptureError:
    return refusal(
        "the gradient of a checkpoint, or of a branch or a loop on a tensor's value, can't be "
        "differentiated again.",
        "Leave out `create_graph=True`, `detach()` the gradient, or write the branch with gw.where.",
    )


def has_control(roots: Iterable[Edge | None]) -> bool:
    """Whether a gradient from these edges can meet a `ControlNode`."""
    pending, seen = [edge[0] for edge in roots if edge], set[Node]()
    while pending:
        if isinstance(node := pending.pop(), Node) and node not in seen:
            seen.add(node)
            pending += [edge[0] for edge in node.edges if edge]
    return any(isinstance(node, ControlNode) for node in seen)


class _LastDerivative(Node):
    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        raise _no_second_derivative()


def as_last_derivative(gradient: Tensor, roots: Sequence[Edge | None]) -> Tensor:
    """A gradient that was taken without history. It refuses to be differentiated, and so is no constant."""
    marked = gradient.detach()
    set_history(marked, _LastDerivative(roots, [marked._layout]))
    return marked


class TracedPass(Pass):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.conditions: dict[Edge, Any] = {}

    def deliver(self, edge: Edge, gradient: Tensor | PartialGradient, is_there: Any = True) -> None:
        self.conditions[edge] = self.conditions.get(edge, False) | is_there
        super().deliver(edge, gradient)

    def _pass_back(
        self, node: Node, grads: list[Tensor | None], needs: tuple[bool, ...], retain_graph: bool
    ) -> None:
        conditions = [self.conditions.pop((node, index), False) for index in range(len(grads))]
        is_there = reduce(or_, conditions)
        lent: set[Edge] = set()

        def borrow(edge: Edge) -> Tensor | None:
            if (total := self._lend(edge)) is not None:
                lent.add(edge)
            return total

        if isinstance(node, ControlNode):
            if node.is_released:
                raise already_released(node)
            if modes.grad_enabled:
                raise _no_second_derivative()
            found = node.reverse(grads, conditions, needs, borrow)
        else:
            multiplies = node.saved if isinstance(node, PrimitiveNode) else not isinstance(node, CopySlices)
            if is_there is True or not multiplies:
                gradients = self._backward(node, grads, needs)
            else:
                gradients = _backward_if(is_there, node, grads, needs, borrow)
            found = [(gradient, is_there) for gradient in gradients]
        # Another attempt at the open block, or its other side, may come this way too.
        if not retain_graph and node.number > modes.capture.scope.first_number:
            node.release()
        grads.clear()
        for edge, need, (gradient, is_there) in zip(node.edges, needs, found):
            if need and edge and gradient is not None and (is_there is not False or edge in lent):
                self.deliver(edge, gradient, is_there)

    def _finish_leaf(self, leaf: Any) -> None:
        trace = modes.capture
        if not self.accumulates or leaf not in self.sums:
            return super()._finish_leaf(leaf)
        trace.note_grad(leaf)
        is_there = trace.grad_of(leaf)[1] | self.conditions.pop((leaf, 0))
        super()._finish_leaf(leaf)
        trace.set_grad(leaf, leaf._grad, is_there)


def _backward_if(
    condition: Any, node: Node, grads: list[Tensor | None], needs: tuple[bool, ...], borrow: Borrow
) -> Sequence[Any]:
    gradients: list[Any] = []
    borrowed: list[Tensor | None] = []

    def lend(at: int) -> Tensor | None:
        borrowed.append(borrow(edge) if needs[at] and (edge := node.edges[at]) else None)
        return borrowed[-1]

    def needs_no_merge(gradient: Any) -> bool:
        """What is added into in place is right on both paths: skipped, it has its zeros or its old sum."""
        is_given = not modes.grad_enabled and any(gradient is each for each in (*grads, *borrowed))
        return gradient is None or is_given

    def values_of(gradient: Any) -> Any:
        if isinstance(gradient, PartialGradient):
            return gradient.values
        return ZERO if needs_no_merge(gradient) else gradient

    def with_values(gradient: Any, values: Any) -> Any:
        if needs_no_merge(gradient):
            return gradient
        cell_of(values).forget_aliases()  # autograd would write into it only where eagerly it had none
        return replace(gradient, values=values) if isinstance(gradient, PartialGradient) else values

    def run() -> dict[str, Any]:
        gradients.extend(
            node.add_back(grads, lend) if isinstance(node, AddingNode) else node.backward(grads, needs)
        )
        return {"gradients": [*map(values_of, gradients)]}

    merged = modes.capture.branch(condition, run, lambda: {"gradients": ZERO})["gradients"]
    return [*map(with_values, gradients, merged)]


class InnerPass(TracedPass):
    """Sends gradients through the nodes from a number on, to the edges in `reached`, which it updates.

    What it is given becomes its own: a caller that keeps a reference makes it copy before it writes.
    """

    def __init__(self, first_number: int, roots: Sequence[Edge | None], reached: dict[Edge, Any]) -> None:
        super().__init__([*filter(None, roots)], reached, lambda node: node.number >= first_number, False)
        self.first_number, self.roots, self.reached = first_number, roots, reached
        self.left: dict[Edge, list[Tensor | None]] = {}

    def start_sum(self, edge: Edge, total: Tensor | None) -> None:
        """What reaches this edge is added to `total`."""
        self.left[edge] = [total]

    def pull_back(self, grads: list[Tensor | None], conditions: Sequence[Any]) -> dict[Edge, Tensor]:
        """Takes a gradient for each root out of `grads`, and gives the sums."""
        with no_grad():
            for index, root in reversed([*enumerate(self.roots)]):
                grad, grads[index] = grads[index], None
                if root and grad is not None and conditions[index] is not False and self.needs(root):
                    self.deliver(root, grad, conditions[index])
                del grad
            self.run(retain_graph=True)
        return {edge: total for edge, (total,) in self.left.items() if total is not None}

    def deliver(self, edge: Edge, gradient: Tensor | PartialGradient, is_there: Any = True) -> None:
        if not is_outside(edge, self.first_number):
            return super().deliver(edge, gradient, is_there)
        self.reached[edge] |= is_there
        add_gradient(self.left.setdefault(edge, [None]), 0, gradient, layout_at(edge))

    def _lend(self, edge: Edge | None) -> Tensor | None:
        if edge not in self.left:
            return super()._lend(edge)
        sums = self.left[edge]
        return self.left.pop(edge)[0] if sums[0] is not None and is_unshared(sums, 0) else None


def sums_for(edges: Iterable[Edge], borrow: Borrow) -> dict[Edge, Tensor]:
    """A home for each edge's gradient, which starts with its sum so far where that can be had."""
    return {edge: take_home([borrow(edge)], 0, layout_at(edge)) for edge in edges}


def pull_back_in_place(
    walk: InnerPass,
    grads: list[Tensor | None],
    conditions: Sequence[Any],
    sums: dict[Edge, Tensor],
    replaced: dict[Edge, Tensor],
) -> None:
    """Inside a block: add the gradients of some edges to their homes, and put the others' in theirs."""
    for edge, home in sums.items():
        walk.start_sum(edge, handed_over(home))
    found = walk.pull_back(grads, conditions)
    with no_grad():
        bring_home((home, found.get(edge)) for edge, home in (sums | replaced).items())
