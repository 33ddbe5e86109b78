"""The node that `rows.py` makes, and how it is cut into blocks once the sizes are known."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gradwell.compiler.types import float64
from gradwell.core import dtypes
from gradwell.core.layout import Layout
from gradwell.core.plans import lower_call
from gradwell.core.primitive import Primitive
from gradwell.core.shapes import Ints, padded
from gradwell.graph import ir
from gradwell.graph.passes.pointwise import Merged, late_number
from gradwell.graph.passes.walks import is_same, stretched_strides
from gradwell.kernels.blockwise import Moving, Still, Temporary, blockwise, stage_of
from gradwell.kernels.extremes import greatest
from gradwell.kernels.vectors import even_block
from gradwell.runtime.kernel import Bound, Late
from gradwell.runtime.launch import Given, Launch, in_sequence

LONGEST_ROW = 32768  # elements; a few tensors' rows then fill the second-level cache
_BLOCK_ELEMENTS = 4096
_GRID = (4,)


class Member(NamedTuple):
    """A node without its buffers. As a parameter, it gets the values of its named sizes."""

    primitive: Primitive
    parameters: tuple[Any, ...]
    grid: Layout
    values: tuple[Any, ...]  # a layout or a number's class for each operand, and then for each result
    operands: int
    folded: int  # of the last results, which line up with the grid's first dimensions
    places: tuple[int, ...]  # of the values, among the kernel's operands, results and then temporaries

    def __repr__(self) -> str:
        return self.primitive.name

    def ndims(self) -> list[int]:
        """For each value, the dimensions of the loop that it is stretched to."""
        mapped = len(self.values) - self.folded
        return [self.grid.ndim] * mapped + [each.ndim for each in self.values[mapped:]]

    def cut(self, block: Ints) -> Member:
        """The same work, on a block with these leading sizes."""

        def cut(value: Any, ndim: int) -> Any:
            if not isinstance(value, Layout):
                return value
            sizes = block[ndim - value.ndim :]
            leading = [1 if is_same(whole, 1) else size for size, whole in zip(sizes, value.shape)]
            return value.viewed((*leading, *value.shape[len(sizes) :]), value.strides)

        return self._replace(
            parameters=tuple(cut(each, self.grid.ndim) for each in self.parameters),
            values=tuple(map(cut, self.values, self.ndims())),
        )

    def launch(self) -> Launch:
        operands, results = self.values[: self.operands], self.values[self.operands :]
        return lower_call(self.primitive, operands, self.parameters, results)


class Blockwise(Merged):
    """Its members share `outer` leading dimensions."""

    def __init__(self, members: Sequence[ir.Apply], spent: Mapping[ir.Ref, Sequence[ir.Ref]]) -> None:
        super().__init__(members, self._lower)
        self._spent = spent

    def spent_operands(self, node: ir.Apply, result: ir.Ref) -> Sequence[ir.Ref]:
        return self._spent[result]

    def _lower(self, *given: Any, members: Sequence[Member], outer: int) -> Launch:
        def elements_after(dim: int) -> int:
            return max(1, *(math.prod(each.grid.shape[dim + 1 :]) for each in members))

        shape = members[0].grid.shape
        if elements_after(outer - 1) > LONGEST_ROW:  # only named sizes come to this
            return _launch(given, members, (), (), 0, 0)
        dim = next((dim for dim in range(outer) if elements_after(dim) <= _BLOCK_ELEMENTS), outer - 1)
        rows = even_block(shape[dim], greatest(_BLOCK_ELEMENTS // elements_after(dim), 1))
        (count, rest), cycles = divmod(shape[dim], rows), rows * elements_after(dim) // 8 * self.cycles
        parts = [(rows, count, 0), *[(rest, 1, rows * count)] * (rest > 0)]
        return in_sequence(
            _launch(given, members, (*[1] * dim, size), (*shape[:dim], blocks), first, cycles)
            for size, blocks, first in parts
        )


def _launch(
    given: Sequence[Any], members: Sequence[Member], block: Ints, grid: Ints, first: int, cycles: int
) -> Launch:
    """For a grid of equal blocks, which starts at `first` along its last dimension."""
    values: dict[int, Any] = {}
    stages, sources = [], [Given(place) for place in range(len(given))]
    for member in members:
        part = member.cut(block)
        for place, whole, cut, ndim in zip(member.places, member.values, part.values, member.ndims()):
            if not isinstance(whole, Layout):
                values[place] = Still(late_number(whole, dtypes.int64))
            elif place >= len(given):
                values.setdefault(place, Temporary(cut.dtype.element, cut.span))
            else:
                strides = stretched_strides(whole, ndim)[: len(block)]
                steps = [stride * size for stride, size in zip(strides, block)]
                values[place] = Moving(whole.buffer, padded(steps, 0, _GRID))
                sources[place] = Given(place, first and first * strides[-1] * whole.dtype.itemsize)
        for call in part.launch().calls:
            taken = [each.position for each in call.sources or () if isinstance(each, Given)]
            places = [member.places[at] for at in taken] if call.sources else member.places
            values.update({at: Still(Late(type)) for at, type in zip(places, call.late) if not type.pointee})
            stages.append(stage_of(call, places))
    ordered = [values[place] for place in sorted(values)]
    if any(isinstance(each, Temporary) and each.type is float64 for each in ordered):
        # A kernel takes its literals as float64 only if an argument is.
        ordered.append(Still(Bound(float64, 0)))
    launch = blockwise.prepare(tuple(stages), tuple(ordered), padded(grid, 1, _GRID), cycles, not block)
    return launch.taking(*sources)
