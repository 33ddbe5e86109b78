"""How tensors run through memory. These questions never ask for the value of a named size.

So "the same" means the same for every size, and a no may be too careful.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gradwell.core.layout import Layout
from gradwell.graph import ir
from gradwell.graph.symbols import identity


def is_same(a: Any, b: Any) -> bool:
    return identity(a) == identity(b)


def is_same_shape(a: Sequence[Any], b: Sequence[Any]) -> bool:
    return len(a) == len(b) and all(map(is_same, a, b))


def stretched_strides(layout: Layout, ndim: int) -> list[Any]:
    """The strides in a loop over `ndim` dimensions. Along a size of 1, or a missing one, they are 0."""
    own = [0 if is_same(size, 1) else stride for size, stride in zip(layout.shape, layout.strides)]
    return [0] * (ndim - layout.ndim) + own


def is_same_walk(a: Layout, b: Layout) -> bool:
    return a is b or (
        is_same_shape(a.shape, b.shape)
        and is_same_shape(stretched_strides(a, a.ndim), stretched_strides(b, b.ndim))
    )


def is_same_place(a: ir.Ref, b: ir.Ref) -> bool:
    """Whether two views of one memory have the same element at each index."""
    return is_same(a.offset, b.offset) and is_same_walk(a.layout, b.layout)


def gapless_dims(layout: Layout) -> list[int]:
    """The dimensions from the innermost outwards, as far as there is no gap. Sizes of 1 are left out."""
    by_stride = {identity(s): dim for dim, s in enumerate(stretched_strides(layout, layout.ndim))}
    dims, run = [], 1
    while not is_same(run, 0) and identity(run) in by_stride:
        dims.append(by_stride[identity(run)])
        run *= layout.shape[dims[-1]]
    return dims


def is_dense(layout: Layout) -> bool:
    return len(gapless_dims(layout)) == sum(not is_same(size, 1) for size in layout.shape)


def crosses(operand: Layout, grid: Layout) -> bool:
    """Whether the operand is consecutive along one dimension, and jumps along the grid's innermost."""
    strides = [*map(identity, stretched_strides(operand, grid.ndim))]
    return "1" in strides and any(strides[dim] not in ("0", "1") for dim in gapless_dims(grid)[:1])


def covers(view: ir.Ref, written: ir.Ref) -> bool:
    """Whether the view has each of the written elements just once, in whatever shape."""
    return (
        is_same(view.offset, written.offset)
        and is_same(view.layout.numel, written.layout.numel)
        and is_dense(view.layout)
        and is_dense(written.layout)
    )
