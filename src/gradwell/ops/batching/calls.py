"""One application of a primitive to a whole batch, and the loop that can run any."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gradwell.core.dispatch import apply
from gradwell.core.layout import Layout
from gradwell.core.modes import modes
from gradwell.core.primitive import Primitive
from gradwell.core.tensor import Tensor
from gradwell.ops.joining import stack
from gradwell.ops.striding import AS_STRIDED


@dataclass(frozen=True)
class BatchedCall:
    """Mapped operands, and all targets, have the examples along a first dimension. So must the results.

    `layouts` has what the shape rule saw of each operand of one example, and `inferred` what it gave.
    """

    primitive: Primitive
    operands: Sequence[Any]
    parameters: tuple[Any, ...]
    into: tuple[Tensor, ...]
    size: int
    is_mapped: Sequence[bool]
    layouts: Sequence[Any]
    inferred: Any

    @property
    def keywords(self) -> dict[str, Any]:
        return self.primitive.keywords(self.parameters)

    @property
    def results(self) -> tuple[Any, ...]:
        return self.inferred if isinstance(self.inferred, tuple) else (self.inferred,)

    def batch(self, position: int) -> Any:
        """An operand with a batch dimension, whether or not it is mapped."""
        operand = self.operands[position]
        if self.is_mapped[position] or not isinstance(operand, Tensor):
            return operand
        return operand.expand(self.size, *operand.shape)

    def aligned(self, position: int, ndim: int) -> Any:
        """An operand that broadcasts with batches of examples of `ndim` dimensions."""
        operand = self.operands[position]
        if not self.is_mapped[position] or operand.ndim > ndim:
            return operand
        return operand.view(self.size, *[1] * (ndim + 1 - operand.ndim), *operand.shape[1:])

    def run(self, operands: Sequence[Any], **changes: Any) -> Any:
        """Apply the primitive to these operands, with some parameters changed."""
        return apply(self.primitive, operands, tuple({**self.keywords, **changes}.values()), self.into)


# It may give NotImplemented. Its results may have any strides, and any shape with the right elements.
Rule = Callable[[BatchedCall], Any]


def empty_batch(like: Tensor, size: int, layout: Layout) -> Tensor:
    """Room for examples with this layout, one after another."""
    shape, strides = (size, *layout.shape), (layout.span, *layout.strides)
    return like.new_empty_strided(shape, strides, dtype=layout.dtype, device=layout.device)


def _example(whole: Tensor, index: int, layout: Layout) -> Tensor:
    example = whole.select(0, index)
    if example.stride() == layout.strides:
        return example
    return apply(AS_STRIDED, (example, 0), (layout.shape, layout.strides))  # they differ for sizes of 1


def one_by_one(call: BatchedCall) -> Any:
    """Run the primitive's own kernel on each example."""
    found = []
    # A node may save what it wrote, and the next example's write would count as a change to that.
    uses_copies = modes.grad_enabled and any(isinstance(x, Tensor) and x.requires_grad for x in call.operands)
    for index in range(call.size):
        operands = [
            _example(operand, index, layout) if is_mapped else operand
            for operand, is_mapped, layout in zip(call.operands, call.is_mapped, call.layouts)
        ]
        into = [
            whole.select(0, index).clone() if uses_copies else whole.select(0, index) for whole in call.into
        ]
        for at, target in enumerate(call.into[: len(operands)]):
            if call.operands[at] is target:
                operands[at] = into[at]
        results = apply(call.primitive, operands, call.parameters, tuple(into))
        found.append(results if isinstance(results, tuple) else (results,))
    if call.into:
        for target, examples in zip(call.into, zip(*found)) if uses_copies else ():
            target.copy_(stack(examples))
        return call.into
    like = call.operands[call.is_mapped.index(True)]
    return tuple(
        layout and (stack([each[at] for each in found]) if found else empty_batch(like, 0, layout))
        for at, layout in enumerate(call.results)
    )
