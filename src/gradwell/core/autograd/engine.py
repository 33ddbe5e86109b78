"""Runs the graph backward: `backward` and `grad`.

Nodes run in falling order of their numbers, from a heap. All that used a node's results is younger than it,
so its gradients are complete when its turn comes; nothing recurses, and the order of every sum is fixed.
"""

from __future__ import annotations

import heapq
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gradwell.core.autograd.nodes import Edge, Node, PartialGradient, edge_of
from gradwell.core.autograd.ownership import is_unshared
from gradwell.core.layout import Layout
from gradwell.core.modes import modes, set_grad_enabled
from gradwell.core.tensor import Tensor

Tensors = Tensor | Iterable[Tensor]
Gradients = Tensor | Sequence[Tensor | None] | None
NodeTest = Callable[[Node], bool]

_accumulating = threading.RLock()  # threads may share a leaf
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_accumulating.acquire,
        after_in_parent=_accumulating.release,
        after_in_child=_accumulating.release,
    )


class _Pass:
    """One walk of the graph. With `wanted`, it visits only what leads to those edges."""

    def __init__(
        self, roots: Sequence[Edge], wanted: Iterable[Edge] | None, through: NodeTest | None
    ) -> None:
        self.waiting: dict[Node, list[Tensor | None]] = {}
        self.heap: list[tuple[int, Node]] = []
        self.leaves: dict[Tensor, list[Tensor | None]] = {}
        self.wanted = None if wanted is None else set(wanted)
        self.useful = set() if self.wanted is None else _leading_to(roots, self.wanted, through)
        self.found: dict[Edge, list[Tensor | None]] = {}

    def needs(self, edge: Edge) -> bool:
        return self.wanted is None or edge in self.wanted or edge[0] in self.useful

    def deliver(self, edge: Edge, gradient: Tensor | PartialGradient) -> None:
        to, index = edge
        if isinstance(to, Tensor):
            layout: Layout | None = to._layout
            sums = self.leaves.setdefault(to, [None])
        else:
            layout = to.layouts[index]
            if to not in self.waiting:
                self.waiting[to] = [None] * len(to.layouts)
                heapq.heappush(self.heap, (-to.number, to))
            sums = self.waiting[to]
        assert layout is not None
        if isinstance(gradient, PartialGradient):
            _add_part(sums, index, gradient, layout)
            return
        given = gradient._layout
        if given.shape != layout.shape:
            gradient = gradient.sum_to_size(layout.shape)
        if given.dtype is not layout.dtype:
            gradient = gradient.to(layout.dtype)
        _add(sums, index, gradient)

    def run(self, retain_graph: bool) -> None:
        wanted = self.wanted
        while self.heap:
            node = heapq.heappop(self.heap)[1]
            grads = self.waiting.pop(node)
            if node.hooks or node.retained:
                _run_hooks(node, grads)
            if wanted is None:
                needs = tuple([edge is not None for edge in node.edges])
            else:
                self.found.update({(node, i): [grad] for i, grad in enumerate(grads) if (node, i) in wanted})
                if node not in self.useful:
                    continue
                needs = tuple([edge is not None and self.needs(edge) for edge in node.edges])
            gradients = node.backward(grads, needs)
            if not retain_graph:
                node.release()
            del grads
            self._pass_on(node, needs, gradients)
            del gradients
        for leaf, sums in self.leaves.items():
            for hook in list(leaf.__dict__.get("_backward_hooks", {}).values()):
                sums[0] = _call_hook(hook, sums[0])
            self.found[leaf, 0] = sums

    def _pass_on(self, node: Node, needs: tuple[bool, ...], gradients: Sequence[Any]) -> None:
        for edge, need, gradient in zip(node.edges, needs, gradients):
            if need and gradient is not None and edge is not None:
                self.deliver(edge, gradient)


def _leading_to(roots: Sequence[Edge], wanted: set[Edge], through: NodeTest | None) -> set[Node]:
    """The nodes from which a gradient can flow to a wanted edge."""
    reached, frontier = set(), [to for to, _ in roots]
    while frontier:
        node = frontier.pop()
        if isinstance(node, Node) and node not in reached and (through is None or through(node)):
            reached.add(node)
            frontier += [edge[0] for edge in node.edges if edge]
    useful: set[Node] = set()
    for node in sorted(reached, key=lambda each: each.number):
        if any(edge and (edge in wanted or edge[0] in useful) for edge in node.edges):
            useful.add(node)
    return useful


def _add(sums: list[Tensor | None], index: int, gradient: Tensor) -> None:
    in_place = sums[index] is not None and not modes.grad_enabled and is_unshared(sums, index)
    total = sums[index]
    if total is None:
        sums[index] = gradient
    elif in_place:
        total.add_(gradient)
    else:
        sums[index] = total + gradient


def _add_part(sums: list[Tensor | None], index: int, part: PartialGradient, layout: Layout) -> None:
    in_place = sums[index] is not None and is_unshared(sums, index)
    total = sums[index]
    if total is None:
        like = layout.like()
        total = part.values.new_empty_strided(like.shape, like.strides).zero_()
    elif not in_place or total._base is not None or (total._requires_grad and total._node is None):
        total = total.clone()
    part.view_of(total).add_(part.values)
    sums[index] = total


def _call_hook(hook: Callable[[Tensor], Any], grad: Tensor | None) -> Tensor | None:
    changed = None if grad is None else hook(grad)
    if grad is None or changed is None:
        return grad
    if not isinstance(changed, Tensor):
        raise TypeError(f"A gradient hook must return a tensor or None, not {type(changed).__name__}.")
    if (changed.shape, changed.dtype) != (grad.shape, grad.dtype):
        raise RuntimeError(
            f"A hook changed a gradient from {grad.dtype.name} {tuple(grad.shape)} "
            f"to {changed.dtype.name} {tuple(changed.shape)}."
        )
    return changed


def _run_hooks(node: Node, grads: list[Tensor | None]) -> None:
    for index, hook in list((node.hooks or {}).values()):
        grads[index] = _call_hook(hook, grads[index])
    for index, reference in (node.retained or {}).items():
        if (tensor := reference()) is not None and grads[index] is not None:
            _accumulate(tensor, [grads[index]])


def _accumulate(tensor: Tensor, sums: list[Any]) -> None:
    """Add a gradient to `.grad`, which has the tensor's own strides and shares memory with nothing."""
    with _accumulating:
        old, layout = tensor._grad, tensor._layout
        if old is not None:
            tensor._grad = old + sums[0] if modes.grad_enabled else old.add_(sums[0])
        elif sums[0]._layout is layout and not modes.grad_enabled and is_unshared(sums, 0):
            tensor._grad = sums[0].detach()
        else:
            layout = layout if layout.is_dense else layout.resized(layout.shape)
            tensor._grad = sums[0].new_empty_strided(layout.shape, layout.strides).copy_(sums[0])


def _as_tuple(tensors: Tensors, what: str) -> tuple[Tensor, ...]:
    found = (tensors,) if isinstance(tensors, Tensor) else tuple(tensors)
    for each in found:
        if not isinstance(each, Tensor):
            raise TypeError(f"{what} must be tensors, but one is {type(each).__name__}.")
    return found


def _edges_of(tensors: Sequence[Tensor], what: str) -> list[Edge]:
    edges = []
    for position, tensor in enumerate(tensors):
        if (edge := edge_of(tensor)) is None:
            raise RuntimeError(
                f"element {position} of {what} does not require grad and does not have a grad_fn"
            )
        edges.append(edge)
    return edges


def _seeded(outputs: Tensors, seeds: Gradients) -> list[tuple[Edge, Tensor | None, Tensor]]:
    outputs = _as_tuple(outputs, "The outputs")
    seeds = [None] * len(outputs) if seeds is None else [seeds] if isinstance(seeds, Tensor) else list(seeds)
    if len(seeds) != len(outputs):
        raise RuntimeError(f"Got {len(outputs)} outputs and {len(seeds)} gradients for them.")
    return list(zip(_edges_of(outputs, "tensors"), seeds, outputs))


def _checked_seed(grad: Tensor | None, output: Tensor) -> Tensor:
    if grad is None:
        if output.numel() != 1:
            raise RuntimeError(
                "grad can be implicitly created only for scalar outputs, and this has shape "
                f"{tuple(output.shape)}."
            )
        return output.new_ones(output.shape)
    if not isinstance(grad, Tensor):
        raise TypeError(f"A gradient must be a tensor or None, not {type(grad).__name__}.")
    if grad.shape != output.shape:
        raise RuntimeError(
            f"Mismatch in shape: the gradient has {tuple(grad.shape)} and its output has "
            f"{tuple(output.shape)}."
        )
    return grad


def differentiate(
    seeded: Sequence[tuple[Edge, Tensor | None, Tensor]],
    wanted: Iterable[Edge] | None,
    retain_graph: bool | None,
    through: NodeTest | None = None,
) -> dict[Edge, list[Tensor | None]]:
    """The gradients that reach the wanted edges, or all leaves, from each output's edge, gradient and tensor.

    Each comes in a list of one, so that a caller can tell whether anything else refers to it. With `through`,
    gradients pass only the nodes that it accepts. They have history if grad mode is on.
    """
    walk = _Pass([root for root, _, _ in seeded], wanted, through)
    for root, seed, output in seeded:
        seed = _checked_seed(seed, output)
        if walk.needs(root):
            walk.deliver(root, seed)
    walk.run(modes.grad_enabled if retain_graph is None else retain_graph)
    return walk.found


def backward(
    tensors: Tensors,
    grad_tensors: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Tensors | None = None,
) -> None:
    """Add the gradients of `tensors` to the `.grad` of every leaf behind them, or of `inputs` alone."""
    targets = None if inputs is None else _as_tuple(inputs, "The inputs")
    if targets is not None and not targets:
        raise RuntimeError("`inputs` argument to `backward()` cannot be empty.")
    wanted = None if targets is None else _edges_of(targets, "inputs")
    for target in targets or ():
        target.retain_grad()
    with set_grad_enabled(create_graph):
        for (to, _), sums in differentiate(_seeded(tensors, grad_tensors), wanted, retain_graph).items():
            if isinstance(to, Tensor) and to._requires_grad:
                _accumulate(to, sums)
                sums.clear()
                for hook in list(to.__dict__.get("_post_accumulate_grad_hooks", {}).values()):
                    hook(to)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Gradients = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    """The gradients of `outputs` for each of `inputs`. With `create_graph` they have gradients too.

    >>> x = gw.tensor(3.0, requires_grad=True)
    >>> (slope,) = gw.autograd.grad(x * x * x, x, create_graph=True)
    >>> gw.autograd.grad(slope, x)
    (tensor(18.),)
    """
    if is_grads_batched or not only_inputs:
        raise NotImplementedError(
            f"grad: {'is_grads_batched' if is_grads_batched else 'only_inputs'} isn't supported."
        )
    if materialize_grads and allow_unused is False:
        raise ValueError("materialize_grads=True needs allow_unused to be True or left out.")
    inputs = _as_tuple(inputs, "The inputs")
    wanted = _edges_of(inputs, "inputs")
    with set_grad_enabled(create_graph):
        found = differentiate(_seeded(outputs, grad_outputs), wanted, retain_graph)
    gradients = [found.get(edge, [None])[0] for edge in wanted]
    for position, tensor in enumerate(inputs):
        if gradients[position] is None and materialize_grads:
            gradients[position] = tensor.new_zeros(tensor.shape, requires_grad=create_graph)
        elif gradients[position] is None and not allow_unused:
            raise RuntimeError(
                f"The differentiated Tensor at index {position} appears to not have been used in the graph. "
                "Set allow_unused=True if this is the desired behavior."
            )
    return tuple(gradients)


def gradients_of(
    function: Callable[..., Any], operands: Sequence[Any], grads: Sequence[Tensor | None]
) -> tuple[Tensor | None, ...]:
    """Differentiate a composite at `operands`, so that the gradients can be differentiated again.

    This is the usual `definition` of a fused backward kernel. It gives None for what isn't a float tensor.
    """
    with set_grad_enabled(True):
        own = [
            _stand_in(each) if isinstance(each, Tensor) and each.is_floating_point() else each
            for each in operands
        ]
        results = function(*own)
        pairs = [
            (r, g)
            for r, g in zip(results if isinstance(results, tuple) else (results,), grads)
            if g is not None
        ]
        inputs = [each for each, operand in zip(own, operands) if each is not operand]
        found = iter(
            grad(
                [r for r, _ in pairs],
                inputs,
                [g for _, g in pairs],
                create_graph=True,
                materialize_grads=True,
            )
        )
    return tuple(None if each is operand else next(found) for each, operand in zip(own, operands))


def _stand_in(tensor: Tensor) -> Tensor:
    """A tensor of its own, so that an operand that is passed twice gets a gradient for each place."""
    return tensor.view_as(tensor) if tensor.requires_grad else tensor.detach().requires_grad_()
