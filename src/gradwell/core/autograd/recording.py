"""Records the application of a primitive as a node that keeps just what its derivatives ask for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gradwell.core.autograd.nodes import Node, Saved, already_released, edge_of, next_number, set_history
from gradwell.core.autograd.views import check_writable, rewrite_history
from gradwell.core.primitive import Derivative, Primitive
from gradwell.core.tensor import Tensor


class _Recipe:
    """How to differentiate a primitive when a certain set of its operands needs gradients.

    A node's values are one list: the operands, the results, the parameters, `layouts`, `needs`, and the
    gradients of the results. Each derivative's arguments are positions in that list.
    """

    def __init__(self, primitive: Primitive, needs: tuple[bool, ...]) -> None:
        operands = ("",) * len(needs) if primitive.is_variadic else primitive.operand_names
        results = primitive.result_names
        grads = ["grad"] if len(results) == 1 else [f"grad_{name}" for name in results]
        names = [*operands, *results, *primitive.parameter_names, "layouts", "needs", *grads]

        def arguments_of(derivative: Derivative) -> list[int]:
            code = derivative.__code__
            asked = code.co_varnames[: code.co_argcount]
            return [names.index(grads[0] if name == "grad" else name) for name in asked]

        derivatives = primitive.derivatives
        self.is_joint = callable(derivatives)
        chosen = (
            [derivatives]
            if callable(derivatives)
            else [d if n else None for d, n in zip(derivatives or (), needs)]
        )
        self.calls = [derivative and (derivative, arguments_of(derivative)) for derivative in chosen]
        asked = {position for call in self.calls if call for position in call[1]}
        self.kept_operands = [position for position in range(len(operands)) if position in asked]
        self.kept_results = [index for index in range(len(results)) if len(operands) + index in asked]
        self.keeps_layouts = names.index("layouts") in asked


class PrimitiveNode(Node):
    __slots__ = ("primitive", "recipe", "saved", "values")

    def __init__(self, primitive: Primitive, operands: Sequence[Any], parameters: tuple[Any, ...]) -> None:
        edges = [edge_of(operand) if isinstance(operand, Tensor) else None for operand in operands]
        Node.__init__(self, edges, ())
        needs = tuple([edge is not None for edge in edges])
        recipe = primitive.recipes.get(needs) or primitive.recipes.setdefault(
            needs, _Recipe(primitive, needs)
        )
        layouts = [getattr(each, "_layout", None) for each in operands] if recipe.keeps_layouts else None
        self.primitive, self.recipe = primitive, recipe
        self.values = [*[None] * (len(operands) + len(primitive.result_names)), *parameters, layouts]
        self.saved: dict[int, Saved] | None = {}  # by position among the values
        for position in recipe.kept_operands:
            if isinstance(operands[position], Tensor):
                self.saved[position] = Saved(operands[position])
            else:
                self.values[position] = operands[position]

    def take_results(
        self, results: Sequence[Tensor | None], give_history: Callable[[Tensor, Node, int], None]
    ) -> None:
        assert self.saved is not None
        self.layouts = layouts = [None] * len(results)  # type: list[Any]
        for index, result in enumerate(results[: self.primitive.differentiable]):
            if result is not None and result._layout.dtype.is_differentiable:
                layouts[index] = result._layout
                give_history(result, self, index)
        for index in self.recipe.kept_results:
            if (result := results[index]) is not None:
                self.saved[len(self.edges) + index] = Saved(result, index)

    def backward(self, grads: list[Tensor | None], needs: tuple[bool, ...]) -> Sequence[Any]:
        if self.saved is None:
            raise already_released(self)
        if self.primitive.derivatives is None:
            raise NotImplementedError(f"The derivative of {self.primitive.name} isn't implemented.")
        values = [*self.values, needs, *grads]
        for position, saved in self.saved.items():
            values[position] = saved.unpack(self)
        pick = values.__getitem__
        if self.recipe.is_joint:
            derivative, arguments = self.recipe.calls[0]
            return derivative(*map(pick, arguments))
        return [
            call[0](*map(pick, call[1])) if need and call else None
            for call, need in zip(self.recipe.calls, needs)
        ]

    def release(self) -> None:
        if self.saved:
            self.saved = None

    def name(self) -> str:
        return self.primitive.name.title().replace("_", "") + "Backward"


def record(primitive: Primitive, operands: Sequence[Any], parameters: tuple[Any, ...], result: Any) -> None:
    """Give new results their history."""
    if isinstance(result, tuple):
        PrimitiveNode(primitive, operands, parameters).take_results(result, set_history)
    elif result._layout.dtype.is_differentiable and primitive.differentiable:
        PrimitiveNode(primitive, operands, parameters).take_results((result,), set_history)


def record_write(
    primitive: Primitive, operands: Sequence[Any], parameters: tuple[Any, ...], targets: Sequence[Tensor]
) -> Callable[[], None]:
    """Begin to record an in-place operation. Call the returned function once the targets are written."""
    for target in targets:
        check_writable(target)
    node = PrimitiveNode(primitive, operands, parameters)
    assert node.saved is not None
    for position, saved in node.saved.items():
        if any(saved.counter is target._counter for target in targets):
            node.saved[position] = Saved(operands[position].clone())
    # A clone is younger than the node, and the node has to run before it.
    node.number = next_number()
    return lambda: node.take_results(targets, rewrite_history)
