"""Derivatives of functions, on the ordinary autograd engine.

A transform gives the function stand-ins for its inputs and differentiates for those alone, so nested ones
can't confuse their variables. Results keep a history only if something outside could use it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from gradwell.core.autograd.engine import differentiate
from gradwell.core.autograd.nodes import Edge, Origin, edge_of, next_number, set_history
from gradwell.core.autograd.regions import edges_leaving
from gradwell.core.modes import as_captured, enable_grad, modes, running_eagerly, set_grad_enabled
from gradwell.core.tensor import Tensor
from gradwell.core.trees import leaves_of, map_tree, matching_leaves, outline, with_leaves

Argnums = int | tuple[int, ...]


def _stand_in(tensor: Tensor) -> Tensor:
    if modes.grad_enabled and tensor.requires_grad:
        return tensor.view_as(tensor)
    own = tensor.detach()
    set_history(own, Origin(own._layout))
    return own


def _edge(tensor: Tensor) -> Edge:
    edge = edge_of(tensor)
    assert edge is not None
    return edge


def float_leaves(name: str, what: str, tree: Any) -> list[Tensor]:
    leaves = leaves_of(tree)
    if not leaves:
        raise RuntimeError(f"{name}: expected the {what} to hold at least one tensor.")
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            raise RuntimeError(f"{name}: expected the {what} to be tensors, but got {type(leaf).__name__}.")
        if not (leaf.is_floating_point() or leaf.is_complex()):
            raise RuntimeError(f"{name}: expected the {what} to be floating-point, but got {leaf.dtype}.")
    return leaves


def _vectors(name: str, what: str, given: Any, tree: Any) -> list[Tensor]:
    """The leaves of `given`, which must be like those of `tree`."""
    vectors = matching_leaves(given, tree)
    if vectors is None:
        raise RuntimeError(
            f"{name}: expected {what} of the structure {outline(tree)}, but got {outline(given)}."
        )
    for vector, like in zip(vectors, leaves_of(tree)):
        if not isinstance(vector, Tensor) or vector.shape != like.shape:
            found = tuple(vector.shape) if isinstance(vector, Tensor) else type(vector).__name__
            raise RuntimeError(f"{name}: expected {what} of shape {tuple(like.shape)}, but got {found}.")
    return vectors


def _gradients(
    outputs: Sequence[Tensor],
    vectors: Sequence[Tensor | None],
    inputs: Sequence[Tensor],
    create_graph: bool,
    retain_graph: bool,
) -> list[Tensor]:
    """With zeros for an input that has none."""
    seeded = [(_edge(y), vector, y) for y, vector in zip(outputs, vectors) if y.requires_grad]
    wanted = [*map(_edge, inputs)]
    with set_grad_enabled(create_graph):
        found = differentiate(seeded, wanted, retain_graph or create_graph)
        gradients = [found.get(edge) for edge in wanted]
        return [
            x.new_zeros(x.shape) if each is None else each if create_graph else each.detach()
            for x, each in zip(inputs, gradients)
        ]


class Recorded:
    """One run of a function, ready to be differentiated. `primals` is the tuple of its arguments."""

    def __init__(self, name: str, func: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool) -> None:
        self.first_number = next_number()
        self.inputs = [*map(_stand_in, float_leaves(name, "inputs", primals))]
        self.primals, versions = with_leaves(primals, self.inputs), [x._version for x in self.inputs]
        with enable_grad(), running_eagerly():
            output = as_captured(func)(*with_leaves(primals, self.inputs))
        if versions != [x._version for x in self.inputs]:
            raise RuntimeError(
                f"{name}: the function wrote into a tensor that it is differentiated for. Clone it."
            )
        if has_aux and not (isinstance(output, tuple) and len(output) == 2):
            raise RuntimeError(f"{name}: with has_aux=True, the function must return a tuple (output, aux).")
        self.output, aux = output if has_aux else (output, None)
        self.outputs = float_leaves(name, "results", self.output)
        self.is_watched = self._reaches_outside(self.outputs)
        self.aux = map_tree(self._released, aux)

    def _reaches_outside(self, tensors: Sequence[Tensor]) -> bool:
        return modes.grad_enabled and bool(edges_leaving(self.first_number, map(edge_of, tensors)))

    def _released(self, value: Any) -> Any:
        is_private = isinstance(value, Tensor) and value.requires_grad and not self._reaches_outside([value])
        return value.detach() if is_private else value

    def value(self) -> Any:
        return map_tree(self._released, self.output)

    def _is_tracked(self, vectors: Sequence[Tensor | None]) -> bool:
        tracked_vectors = any(each is not None and each.requires_grad for each in vectors)
        return modes.grad_enabled and (self.is_watched or tracked_vectors)

    def pull_back(
        self, vectors: Sequence[Tensor | None], retain_graph: bool = True, outputs: Sequence[Tensor] = ()
    ) -> list[Tensor]:
        """A gradient for each input, from one for each output: all of them, by default."""
        return _gradients(
            outputs or self.outputs, vectors, self.inputs, self._is_tracked(vectors), retain_graph
        )

    def push_forward(self, tangents: Sequence[Tensor]) -> list[Tensor]:
        """A tangent for each output. Pulling back is linear, and this is its transpose: its own gradient."""
        anywhere = [_stand_in(y.new_zeros(y.shape)) for y in self.outputs]
        pulled = _gradients(self.outputs, anywhere, self.inputs, True, True)
        return _gradients(pulled, tangents, anywhere, self._is_tracked(tangents), True)


def chosen_arguments(
    name: str, func: Callable[..., Any], argnums: Argnums, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Callable[..., Any], tuple[Any, ...]]:
    """The function of just the arguments that `argnums` names, and those arguments."""
    numbers = argnums if isinstance(argnums, tuple) else (argnums,)
    if not numbers or not all(isinstance(each, int) and -len(args) <= each < len(args) for each in numbers):
        raise RuntimeError(
            f"{name}: argnums={argnums!r} must name some of the {len(args)} positional arguments."
        )
    positions = [each % len(args) for each in numbers]
    if len(set(positions)) < len(positions):
        raise RuntimeError(f"{name}: argnums={argnums} names an argument twice.")

    def partial(*chosen: Any) -> Any:
        return as_captured(func)(*(dict(enumerate(args)) | dict(zip(positions, chosen))).values(), **kwargs)

    return partial, tuple(args[position] for position in positions)


def grad_and_value(
    func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but the new function gives `(gradient, value)`, or `(gradient, (value, aux))`."""

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        run = Recorded("grad", *chosen_arguments("grad", func, argnums, args, kwargs), has_aux)
        if not isinstance(run.output, Tensor) or run.output.ndim:
            found = (
                f"shape {tuple(run.output.shape)}" if isinstance(run.output, Tensor) else outline(run.output)
            )
            raise RuntimeError(
                f"grad: the function must return a 0-d tensor, and it gave {found}. Use vjp or jacrev."
            )
        value = run.value()
        # A later backward pass from `aux` may come through the same nodes.
        gradients = with_leaves(run.primals, run.pull_back([None], retain_graph=has_aux))
        return gradients if isinstance(argnums, tuple) else gradients[0], (
            value,
            run.aux,
        ) if has_aux else value

    return differentiated


def grad(func: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Callable[..., Any]:
    """The function that gives the gradient of a scalar function, for the arguments that `argnums` names.

    With `has_aux`, `func` returns `(value, aux)`, and the new function `(gradient, aux)`.

    >>> gw.func.grad(gw.func.grad(lambda x: x * x * x))(gw.tensor(2.0))
    tensor(12.)
    """
    both = grad_and_value(func, argnums, has_aux)

    @functools.wraps(func, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, value = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return differentiated


def vjp(func: Callable[..., Any], *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """`func(*primals)`, and a function from gradients of that result to a tuple of gradients of `primals`.

    With `has_aux`, `func` returns `(output, aux)`, and `aux` comes third.
    """
    run = Recorded("vjp", func, primals, has_aux)

    def pull_back(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        vectors = _vectors("vjp", "cotangents", cotangents, run.output)
        with set_grad_enabled(modes.grad_enabled if create_graph is None else create_graph):
            return with_leaves(run.primals, run.pull_back(vectors, retain_graph))

    return (run.value(), pull_back, run.aux) if has_aux else (run.value(), pull_back)


def jvp(
    func: Callable[..., Any], primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False
) -> tuple[Any, ...]:
    """`func(*primals)`, and how fast it changes as `primals` move along `tangents`. Both are tuples.

    With `strict`, a result that doesn't depend on the inputs raises. With `has_aux`, `aux` comes third.

    >>> gw.func.jvp(gw.square, (gw.tensor(3.0),), (gw.tensor(1.0),))
    (tensor(9.), tensor(6.))
    """
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: expected the primals to be a tuple, but got {type(primals).__name__}.")
    float_leaves("jvp", "inputs", primals)
    vectors = _vectors("jvp", "tangents", tangents, primals)
    run = Recorded("jvp", func, primals, has_aux)
    for y in run.outputs if strict else ():
        seeded = [(_edge(y), y.new_ones(y.shape), y)] if y.requires_grad else []
        if not differentiate(seeded, map(_edge, run.inputs), True):
            raise RuntimeError("jvp: a result doesn't depend on the inputs, and strict=True.")
    pushed = with_leaves(run.output, run.push_forward(vectors))
    return (run.value(), pushed, run.aux) if has_aux else (run.value(), pushed)
