"""A reduction with elementwise work before it and after it.

It is the plain reduction's kernel, cut into the same parts, and so is as accurate and as repeatable.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gradwell.compiler.language import Number, lanes, scratch
from gradwell.compiler.types import Type
from gradwell.kernels.reduction import Elements, Fold, Setting, Totals
from gradwell.kernels.vectors import offset_of


class Computed(NamedTuple):
    """Stands for a tensor whose elements are a function of other tensors' and are never stored.

    The function gives the element, and then one for each of `outputs`. A reduction reads each just once.
    """

    function: Callable[..., Any]
    inputs: tuple[Elements | Setting, ...]
    types: tuple[Type, ...]
    outputs: tuple[Elements, ...]
    type: Type

    def read(self, index: Sequence[int]) -> Number:
        found = self.function(*[convert(each.read(index)) for each, convert in zip(self.inputs, self.types)])
        results = found if len(self.outputs) > 0 else (found,)
        for output, result in zip(self.outputs, results[1:]):
            output.data[offset_of(index, output.strides)] = result
        return self.type(results[0])

    def in_row(self, row: Sequence[int], left: int, right: int) -> Elements:
        """A function that branches can't take explicit vectors, so it fills scratch with its own loop."""
        elements = scratch(self.type, right - left) + -left
        for column in lanes(left, right):
            elements[column] = self.read((*row, column))
        return Elements(elements, (*[0 for _ in row], 1), 1, self.type)


@lru_cache(maxsize=1024)
def followed_by(
    fold: Fold, inputs: int, results: int, function: Callable[..., Any], types: tuple[Type, ...], outputs: int
) -> Fold:
    """The fold whose results go through the function, with the numbers that follow its own inputs."""

    def term(*elements: Number) -> Totals:
        return fold.term(*elements[:inputs])

    def finish(totals: Totals, count: int, first: Callable[[int], Number]) -> Totals:
        numbers = [first(inputs + k) for k in range(len(types) - results)]
        values = *fold.finish(totals, count, first), *numbers
        found = function(*[convert(value) for value, convert in zip(values, types)])
        return found if outputs > 1 else (found,)

    return Fold(fold.start, term, fold.merge, finish)
