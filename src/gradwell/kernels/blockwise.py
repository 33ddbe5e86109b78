"""Several kernels as one, which takes a block of rows through all of them while it is in cache.

Each stage is a call that was prepared for one block. Its kernel is compiled in, and its tasks turn serial.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradwell.compiler.frontend.values import leaves
from gradwell.compiler.language import Buffer, Number, scratch, tasks
from gradwell.compiler.types import Type
from gradwell.kernels.vectors import offset_of
from gradwell.runtime.kernel import Const, Late, kernel
from gradwell.runtime.launch import KernelCall


class Moving(NamedTuple):
    """A tensor, with its strides from one block to the next."""

    data: Buffer
    strides: tuple[int, ...]

    def at(self, block: Sequence[int]) -> Buffer:
        return self.data + offset_of(block, self.strides)


class Temporary(NamedTuple):
    """A tensor of which only one block ever exists."""

    type: Type
    size: int

    def at(self, block: Sequence[int]) -> Buffer:
        return scratch(self.type, self.size)


class Still(NamedTuple):
    """Anything that is the same for every block."""

    value: Any

    def at(self, block: Any) -> Any:
        return self.value


class _Place(NamedTuple):
    position: Any

    def at(self, values: Sequence[Buffer | Number]) -> Buffer | Number:
        return values[self.position]


class _Tuple(NamedTuple):
    named: Any  # the class, unless it is a plain tuple
    parts: tuple[Any, ...]

    def at(self, values: Sequence[Buffer | Number]) -> tuple[Any, ...]:
        parts = [part.at(values) for part in self.parts]
        return tuple(parts) if self.named is None else self.named(*parts)


class Stage(NamedTuple):
    function: Callable[..., None]
    arguments: _Tuple


def stage_of(call: KernelCall, positions: Sequence[int]) -> Stage:
    """`positions` says which of the kernel's values each `Late` argument of the call is."""

    def template(argument: Any) -> Any:
        if isinstance(argument, Late):
            return _Place(Const(next(lates)))
        if not any(isinstance(leaf, Late) for leaf in leaves(argument)):
            return Still(argument)
        return _Tuple(None if type(argument) is tuple else type(argument), tuple(map(template, argument)))

    lates = iter(positions)
    return Stage(call.kernel.function, template(call.arguments))


@kernel
def blockwise(
    stages: tuple[Stage, ...],
    values: tuple[Moving | Temporary | Still, ...],
    grid: tuple[int, ...],
    cycles: int,
    is_one_block: bool,
) -> None:
    """One block that is the whole tensor leaves the threads to its stages."""

    def run(block: Sequence[int]) -> None:
        found = [each.at(block) for each in values]
        for stage in stages:
            stage.function(*stage.arguments.at(found))

    if is_one_block:
        run(())
    else:
        for block in tasks(*grid, cost=cycles):
            run(block)
