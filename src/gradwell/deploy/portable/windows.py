"""Reading and writing a strided window on a buffer, with operations that know nothing of memory.

A buffer is a value whose axes lie in memory in a known order. Most windows are a box in that memory, once
some axes are split or merged, and so come to a reshaping, slices and a transposition. The others, such as
windows that overlap, are gathered or scattered by their elements' positions.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from gradwell.deploy.portable.builder import Builder
from gradwell.deploy.portable.indexing import gather, scatter
from gradwell.deploy.portable.numbers import count_up, scalar
from gradwell.deploy.portable.rearranging import (
    Order,
    arranged,
    concat,
    expand,
    inverse,
    narrow,
    reshape,
    transpose,
)
from gradwell.deploy.portable.sizes import (
    Sizes,
    depends_on_data,
    is_empty,
    is_fixed,
    long_axes,
    quotient,
    same,
    same_shape,
)
from gradwell.deploy.portable.values import Shape, Value
from gradwell.graph.symbols import factors_of, terms_of, typical


class Strided(NamedTuple):
    shape: Shape
    strides: Shape
    offset: Any  # in elements


class Stored(NamedTuple):
    """What a buffer holds."""

    value: Value
    order: Order  # its axes from outermost to innermost in memory


class _Edge(NamedTuple):
    """A box along one axis of memory."""

    size: Any
    start: Any
    length: Any
    step: Any


def dense_order(shape: Shape, strides: Shape) -> Order | None:
    """The order in memory of axes that leave no gap and don't overlap."""
    remaining, found, step = long_axes(shape), list[int](), 1
    while remaining and not is_empty(shape):
        if (axis := next((each for each in remaining if same(strides[each], step)), None)) is None:
            return None
        remaining.remove(axis)
        found.insert(0, axis)
        step *= shape[axis]
    return arranged(found, len(shape))


def read(stored: Stored, window: Strided) -> Value:
    builder = stored.value.builder
    if is_empty(window.shape):
        return builder.full(window.shape, 0, stored.value.dtype)
    is_whole = same_shape(window.shape, stored.value.shape) and same(window.offset, 0)
    if is_whole and dense_order(window.shape, window.strides) == stored.order:
        return stored.value
    memory, own = transpose(*stored), _unexpanded(window)
    order = _order(own)
    if (box := _box(builder.sizes, memory.shape, own, order)) is None:
        return expand(gather(_flat(memory), _positions(builder, own), 0), window.shape)
    part = reshape(memory, [edge.size for edge in box])
    for axis, edge in enumerate(box):
        part = narrow(part, axis, edge.start, edge.length, edge.step)
    return expand(transpose(reshape(part, [own.shape[axis] for axis in order]), inverse(order)), window.shape)


def write(stored: Stored, window: Strided, new: Value) -> Stored:
    """`new` has the window's shape."""
    if is_empty(window.shape):
        return stored
    is_whole = same(math.prod(window.shape), math.prod(stored.value.shape))
    if is_whole and (order := dense_order(window.shape, window.strides)) is not None:
        return Stored(new, order)
    memory, order = transpose(*stored), _order(window)
    if (box := _box(new.builder.sizes, memory.shape, window, order)) is None:
        changed = scatter(_flat(memory), _flat(_positions(new.builder, window)), _flat(new), 0)
    else:
        new = reshape(transpose(new, order), [edge.length for edge in box])
        changed = _with_box(reshape(memory, [edge.size for edge in box]), box, new, 0)
    return Stored(transpose(reshape(changed, memory.shape), inverse(stored.order)), stored.order)


def _with_box(old: Value, box: Sequence[_Edge], new: Value, axis: int) -> Value:
    if axis == len(box):
        return new
    size, start, length, step = box[axis]
    inner = _with_box(narrow(old, axis, start, length, step), box, new, axis + 1)
    if same(length, size):
        return inner
    if same(step, 1) and not depends_on_data(start):
        stop = start + length
        return concat([narrow(old, axis, 0, start), inner, narrow(old, axis, stop, size - stop)], axis)
    positions = _positions(old.builder, Strided((length,), (step,), start))
    index = expand(reshape(positions, (length, *[1] * (old.ndim - 1 - axis))), inner.shape)
    return scatter(old, index, inner, axis)


def _flat(x: Value) -> Value:
    return reshape(x, (math.prod(x.shape),))


def _unexpanded(window: Strided) -> Strided:
    shape = tuple(1 if same(stride, 0) else size for size, stride in zip(window.shape, window.strides))
    return window._replace(shape=shape)


def _order(window: Strided) -> Order:
    """A guess, which `_box` goes on to prove."""
    axes = sorted(long_axes(window.shape), key=lambda axis: -typical(window.strides[axis]))
    return arranged(axes, len(window.shape))


def _positions(builder: Builder, window: Strided) -> Value:
    dtype = builder.format.size_dtype
    total = scalar(builder, window.offset, dtype)
    for axis in long_axes(window.shape):
        steps = count_up(builder, window.shape[axis]) * scalar(builder, window.strides[axis], dtype)
        total += reshape(steps, (window.shape[axis], *[1] * (len(window.shape) - 1 - axis)))
    return reshape(total, window.shape)


def _box(sizes: Sizes, memory: Shape, window: Strided, order: Order) -> list[_Edge] | None:
    """The window as a box, in the memory's own axes if that can be, and else in axes that suit the window."""
    runs: list[tuple[Any, Any]] = []  # a length and a stride, from the innermost on
    for axis in reversed(order):
        length, stride = window.shape[axis], window.strides[axis]
        if runs and same(stride, math.prod(runs[-1])):
            runs[-1] = runs[-1][0] * length, runs[-1][1]
        elif not same(length, 1):
            runs.append((length, stride))
    for shape in (memory, (math.prod(memory),)):
        edges = _edges(list(shape), list(runs))
        if edges is not None and (box := _placed(sizes, edges, window.offset)) is not None:
            return box
    return None


def _edges(shape: list[Any], runs: list[tuple[Any, Any]]) -> list[_Edge] | None:
    """Give each run an axis of its own, splitting either where it takes several of the other."""
    edges, unit = list[_Edge](), 1
    while shape:
        size, length = shape.pop(), 1
        step = quotient(runs[0][1], unit) if runs else None
        if step is not None and quotient(step, size) is None:
            length, fitting = runs.pop(0)[0], quotient(size, step)
            rows = None if fitting is None else quotient(length, fitting)
            inner = quotient(runs[0][1], unit) if runs else None
            if rows is not None and not same(rows, 1):
                runs.insert(0, (rows, unit * size))
                length = fitting
            elif inner is not None and (outer := quotient(size, inner)) is not None and not same(outer, 1):
                shape.append(outer)
                size = inner
        edges.insert(0, _Edge(size, 0, length, 1 if same(length, 1) else step))
        unit *= size
    return None if runs else edges


def _placed(sizes: Sizes, edges: Sequence[_Edge], offset: Any) -> list[_Edge] | None:
    """With their starts, unless one might run over the end of its axis."""
    box, spans_all = [], True  # while the outer edges are whole, the end of the buffer bounds the next one
    for axis, edge in enumerate(edges):
        unit, is_whole = math.prod(each.size for each in edges[axis + 1 :]), same(edge.length, edge.size)
        start = 0 if spans_all and is_whole and same(edge.step, 1) else _digit(sizes, offset, unit)
        room = edge.size - 1 - start - (edge.length - 1) * edge.step
        if not (spans_all or same(edge.length, 1) or sizes.is_natural(room)):
            return None
        box.append(edge._replace(start=start))
        offset, spans_all = offset - start * unit, spans_all and is_whole
    return box


def _digit(sizes: Sizes, offset: Any, unit: Any) -> Any:
    """`offset // unit`, without a division where the answer can be proved."""
    if is_fixed(offset, unit) or quotient(offset, unit) is not None:
        return offset // unit
    terms = [math.prod(factors_of(term), start=scale) for term, scale in terms_of(offset).items()]
    guess = sum(term // unit for term in terms if is_fixed(term, unit) or quotient(term, unit) is not None)
    ratios = [] if depends_on_data(offset) else [typical(offset) // max(typical(unit), 1)]
    for digit in (guess, guess - 1, *ratios):
        if sizes.is_natural(rest := offset - digit * unit) and sizes.is_natural(unit - 1 - rest):
            return digit
    return offset // unit
