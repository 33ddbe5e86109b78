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
from gradwell.core.autograd.nodes import Edge, Node, PartialGradient, already_released, set_history
from gradwell.core.autograd.recording import PrimitiveNode
from gradwell.core.autograd.regions import edges_leaving, is_outside, layout_at
from gradwell.core.autograd.views import CopySlices
from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.modes import modes, no_grad
from gradwell.core.tensor import Tensor
from gradwell.graph.errors import CaptureError, refusal
from gradwell.graph.joins import ZERO
from gradwell.ops.creation import FULL

Seed = tuple[Any, Any]  # a gradient or None, and the condition under which it is there


class ControlNode(Node):
    """The history of a branch or a loop. It keeps the nodes that were made inside, and walks them itself."""

    def __init__(
        self, first_number: int, roots: Sequence[Edge | None], layouts: Sequence[Layout | None]
    ) -> None:
        super().__init__(edges_leaving(first_number, roots), layouts)
        self.first_number, self.is_released = first_number, False

    def reverse(self, seeds: list[Seed], needs: tuple[bool, ...]) -> list[Seed]:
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
        if isinstance(node, ControlNode):
            if node.is_released:
                raise already_released(node)
            if modes.grad_enabled:
                raise _no_second_derivative()
            found = node.reverse(list(zip(grads, conditions)), needs)
        else:
            multiplies = node.saved if isinstance(node, PrimitiveNode) else not isinstance(node, CopySlices)
            if is_there is True or not multiplies:
                gradients = self._backward(node, grads, needs)
            else:
                gradients = _backward_if(is_there, node, grads, needs)
            found = [(gradient, is_there) for gradient in gradients]
        # Another attempt at the open block, or its other side, may come this way too.
        if not retain_graph and node.number > modes.capture.scope.first_number:
            node.release()
        grads.clear()
        for edge, need, (gradient, is_there) in zip(node.edges, needs, found):
            if need and edge and gradient is not None and is_there is not False:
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
    condition: Any, node: Node, grads: list[Tensor | None], needs: tuple[bool, ...]
) -> Sequence[Any]:
    gradients: list[Any] = []

    def values_of(gradient: Any) -> Any:
        if isinstance(gradient, PartialGradient):
            return gradient.values
        return ZERO if gradient is None else gradient

    def with_values(gradient: Any, values: Any) -> Any:
        if isinstance(gradient, PartialGradient):
            return replace(gradient, values=values)
        return None if gradient is None else values

    def run() -> dict[str, Any]:
        gradients.extend(node.backward(grads, needs))
        return {"gradients": [*map(values_of, gradients)]}

    merged = modes.capture.branch(condition, run, lambda: {"gradients": ZERO})["gradients"]
    return [*map(with_values, gradients, merged)]


class _InnerPass(TracedPass):
    def __init__(
        self, roots: list[Edge], first_number: int, reached: dict[Edge, Any], take: Callable[..., bool]
    ) -> None:
        super().__init__(roots, reached, lambda node: node.number >= first_number, False)
        self.first_number, self.reached, self.take = first_number, reached, take
        self.left: dict[Edge, list[Tensor | None]] = {}

    def deliver(self, edge: Edge, gradient: Tensor | PartialGradient, is_there: Any = True) -> None:
        if not is_outside(edge, self.first_number):
            return super().deliver(edge, gradient, is_there)
        self.reached[edge] |= is_there
        if not self.take(edge, gradient):
            add_gradient(self.left.setdefault(edge, [None]), 0, gradient, layout_at(edge))


def pull_back(
    first_number: int,
    seeded: Iterable[tuple[Edge | None, Seed]],
    reached: dict[Edge, Any],
    take: Callable[[Edge, Any], bool] = lambda edge, gradient: False,
) -> dict[Edge, Any]:
    """Send gradients through the nodes from this number on, to the edges in `reached`, which it updates.

    Each is offered to `take` as it arrives. The result has the sums of those that it declined.
    """
    pending = [(edge, *seed) for edge, seed in seeded if edge and seed[1] is not False]
    walk = _InnerPass([edge for edge, _, _ in pending], first_number, reached, take)
    with no_grad():
        while pending:
            walk.deliver(*pending.pop()) if walk.needs(pending[-1][0]) else pending.pop()
        walk.run(retain_graph=True)
    return {edge: total for edge, (total,) in walk.left.items()}


class GradientSums:
    """Totals that are made before a branch or a loop, and added to in place inside it."""

    def __init__(self, edges: Iterable[Edge]) -> None:
        self.totals: dict[Edge, Tensor] = {
            edge: apply(FULL, (0,), (layout_at(edge).like(),)) for edge in edges
        }

    def add(self, edge: Edge, gradient: Tensor | PartialGradient) -> bool:
        if (total := self.totals.get(edge)) is None:
            return False
        if isinstance(gradient, PartialGradient):
            gradient.add_to(total, gradient.values)
        else:
            total.add_(
                gradient.sum_to_size(total.shape)
                if gradient._layout.shape != total._layout.shape
                else gradient
            )
        return True
