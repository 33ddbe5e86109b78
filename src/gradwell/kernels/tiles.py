"""The inside of every matrix product: packed panels of B, and a register tile of C.

This is the BLIS scheme. `pack_panels` copies a block of B, small enough for the L2 cache, into panels one
tile wide. `multiply_block` then keeps a few rows of A in L1 and streams every panel past them, summing one
tile of C in registers. All of it is serial: matmul, convolution and attention call it from their tasks.

An element of C is summed in the order of depth, whichever tile it falls in, so the way that rows and
columns are shared among threads never changes a bit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from gradwell.compiler.language import (
    Buffer,
    Vector,
    fma,
    load,
    out_of_line,
    prefetch,
    scratch,
    splat,
    store,
    target,
    unroll,
)
from gradwell.compiler.types import Type
from gradwell.kernels.vectors import CACHE_LINE_BYTES, transpose

Tile: TypeAlias = Sequence[Sequence[Vector]]  # rows of vectors

# `write(row, column, value, count)` takes one vector of results. `count` is how many of its lanes are inside
# the matrix, or None for all: just what `load` and `store` take.
Write: TypeAlias = Callable[[int, int, Vector, "int | None"], None]

_UNROLL = 4


class Matrix(NamedTuple):
    """A strided matrix. A stride that is the constant 1 at compile time gives the fast paths."""

    data: Buffer
    row_stride: int
    column_stride: int

    def at(self, row: int, column: int) -> Matrix:
        """The part that starts at this element."""
        start = self.data + (row * self.row_stride + column * self.column_stride)
        return Matrix(start, self.row_stride, self.column_stride)

    def transposed(self) -> Matrix:
        return Matrix(self.data, self.column_stride, self.row_stride)


def zero_tile(dtype: Type, rows: int, vectors: int) -> Tile:
    return [[splat(dtype(0), target().lanes(dtype))] * vectors] * rows


def add_products(
    tile: Tile, a_rows: Sequence[Buffer], a_step: int, b: Buffer, b_step: int, depth: int
) -> Tile:
    """`tile[i][j] + sum(a_rows[i][k * a_step] * b[k * b_step + j] for k in range(depth))`."""
    width = target().lanes(b.dtype)

    def step(tile: Tile, k: int) -> Tile:
        b_row = [load(b, k * b_step + v * width, width) for v in range(len(tile[0]))]
        return [add_scaled(sums, a_row[k * a_step], b_row) for sums, a_row in zip(tile, a_rows)]

    whole = depth - depth % _UNROLL
    for first in range(0, whole, _UNROLL):
        for ahead in unroll(_UNROLL):
            tile = step(tile, first + ahead)
    for k in range(whole, depth):
        tile = step(tile, k)
    return tile


def add_scaled(sums: Sequence[Vector], factor: Vector, terms: Sequence[Vector]) -> Sequence[Vector]:
    return [fma(factor, term, total) for term, total in zip(terms, sums)]


def write_tile(tile: Tile, row: int, column: int, rows: int, columns: int, dtype: Type, write: Write) -> None:
    """Hand over the tile at `row` and `column`, of which at most `rows` by `columns` is wanted."""
    width, height, vectors = target().lanes(dtype), len(tile), len(tile[0])
    if rows >= height and columns >= vectors * width:
        for i in unroll(height):
            for v in unroll(vectors):
                write(row + i, column + v * width, tile[i][v], None)
    else:
        spilled = scratch(dtype, height * vectors * width)
        for i in unroll(height):
            for v in unroll(vectors):
                store(spilled, (i * vectors + v) * width, tile[i][v])
        for i in range(min(rows, height)):
            for j in range(0, min(columns, vectors * width), width):
                value = load(spilled, i * vectors * width + j, width)
                if j + width <= columns:
                    write(row + i, column + j, value, None)
                else:
                    write(row + i, column + j, value, columns - j)


def for_row_tiles(rows: int, run: Callable[[int, int], None]) -> None:
    """Call `run(first_row, height)` on tiles that cover `rows`. The height is known at compile time."""
    tall, short = target().tile_rows, target().short_tile_rows
    # What two short tiles can cover costs less than a tall one and a short one, or a tall one half empty.
    left_over = rows % tall
    tall_rows = rows - left_over
    if left_over > 2 * short or (left_over > short and 2 * short > tall):
        tall_rows = rows
    elif tall_rows > 0 and 0 < left_over <= 2 * short - tall:
        tall_rows -= tall
    for row in range(0, tall_rows, tall):
        run(row, tall)
    for row in range(tall_rows, rows, short):
        run(row, short)


def multiply_block(
    a: Matrix, panels: Buffer, rows: int, depth: int, columns: int, write: Write, c: Matrix | None = None
) -> None:
    """Write A (rows x depth) times the packed B (depth x columns).

    `c` is where `write` stores, if that may be far from the cache: each tile is fetched while it is summed.
    """
    dtype = panels.dtype
    panel = target().tile_columns(dtype)

    def multiply_rows(row: int, height: int) -> None:
        # Rows past the end repeat the last one, and are never written.
        a_rows = [a.at(min(row + i, rows - 1), 0).data for i in range(height)]
        for column in range(0, columns, panel):
            if c is not None:
                for i in unroll(height):
                    for j in (*range(0, panel, CACHE_LINE_BYTES // dtype.itemsize), panel - 1):
                        prefetch(c.at(row + i, column).data, j)
            tile = zero_tile(dtype, height, target().tile_vectors)
            tile = add_products(tile, a_rows, a.column_stride, panels + column * depth, panel, depth)
            write_tile(tile, row, column, rows - row, columns - column, dtype, write)

    for_row_tiles(rows, multiply_rows)


def write_into(c: Matrix, add: bool) -> Write:
    """Results go into C, whose columns must be consecutive, replacing what it holds or adding to it."""

    def write(row: int, column: int, value: Vector, count: int | None) -> None:
        start = c.data + (row * c.row_stride + column)
        if add:
            value += load(start, 0, target().lanes(start.dtype), count)
        store(start, 0, value, count)

    return write


def pack_panels(b: Matrix, panels: Buffer, depth: int, columns: int) -> None:
    """Copy B (depth x columns) into panels of `tile_columns`, each row by row. Zeros pad the last.

    `panels` needs room for `depth * round_up(columns, tile_columns)` elements.
    """
    if b.column_stride == 1:
        _pack_rows(b, panels, depth, columns)
    elif b.row_stride == 1:
        _pack_columns(b, panels, depth, columns)
    else:
        _pack_elements(b, panels, 0, depth, depth, columns)


@out_of_line
def _pack_rows(b: Matrix, panels: Buffer, depth: int, columns: int) -> None:
    width, panel = target().lanes(panels.dtype), target().tile_columns(panels.dtype)
    whole = columns - columns % panel
    # A few rows at a time: reads run along B, and writes fill whole cache lines of each panel.
    for first in range(0, depth, 8):
        for column in range(0, whole, panel):
            for k in range(first, min(first + 8, depth)):
                for j in unroll(0, panel, width):
                    store(
                        panels,
                        column * depth + k * panel + j,
                        load(b.data, k * b.row_stride + column + j, width),
                    )
    if whole < columns:
        for k in range(depth):
            for j in unroll(0, panel, width):
                value = load(b.data, k * b.row_stride + whole + j, width, columns - whole - j)
                store(panels, whole * depth + k * panel + j, value)


@out_of_line
def _pack_columns(b: Matrix, panels: Buffer, depth: int, columns: int) -> None:
    width, panel = target().lanes(panels.dtype), target().tile_columns(panels.dtype)
    whole = depth - depth % width
    for column in range(0, columns + -columns % panel, width):
        out = panels + ((column - column % panel) * depth + column % panel)
        sources = [b.data + min(column + j, columns - 1) * b.column_stride for j in range(width)]
        for k in range(0, whole, width):
            square = [load(source, k, width) for source in sources]
            if column + width > columns:
                square = [
                    square[j] if column + j < columns else splat(b.data.dtype(0), width) for j in range(width)
                ]
            for i, row in enumerate(transpose(square)):
                store(out, (k + i) * panel, row)
    _pack_elements(b, panels, whole, depth, depth, columns)


def _pack_elements(b: Matrix, panels: Buffer, first: int, last: int, depth: int, columns: int) -> None:
    panel = target().tile_columns(panels.dtype)
    for column in range(0, columns, panel):
        for k in range(first, last):
            for j in range(panel):
                value = b.at(k, column + j).data[0] if column + j < columns else 0
                panels[column * depth + k * panel + j] = value
