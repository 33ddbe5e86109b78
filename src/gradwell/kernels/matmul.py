"""Matrix multiplication: how a batch of products is cut into tasks and cache blocks.

The arithmetic is in `tiles.py`. Products with a single row or column are in `matvec.py`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradwell.compiler.language import (
    Buffer,
    Vector,
    lanes,
    load,
    scratch,
    store,
    target,
    tasks,
    thread_count,
    unroll,
)
from gradwell.kernels.tiles import Matrix, Write, multiply_block, pack_panels
from gradwell.kernels.vectors import ceil_div, even_block, flat_index, offset_of
from gradwell.runtime.kernel import kernel

# `epilogue(value, row, column, count, *arguments)` changes each finished vector before it is stored.
Epilogue = Callable[..., Vector]

_TASK_ROWS = 1024  # enough to make packing B about 1% of a task
_COPIED_ROWS = 96  # of a transposed A at a time: whole cache lines and vectors on every target


class Batched(NamedTuple):
    """A matrix for each index of the batch dimensions."""

    first: Matrix
    strides: tuple[int, ...]

    def at(self, index: Sequence[int]) -> Matrix:
        return Matrix(self.first.data + offset_of(index, self.strides), *self.first[1:])


def no_epilogue(value: Vector, row: int, column: int, count: int | None) -> Vector:
    return value


def add_bias(value: Vector, row: int, column: int, count: int | None, bias: Buffer) -> Vector:
    return value + load(bias, column, target().lanes(bias.dtype), count)


@kernel
def matmul(
    a: Batched,
    b: Batched,
    epilogue: Epilogue,
    arguments: tuple[Any, ...],
    out: Buffer,
    batch: tuple[int, ...],
    sizes: tuple[int, int, int],
    a_is_transposed: bool,
) -> None:
    """`out = epilogue(a @ b)`, contiguous. `sizes` is rows, depth and columns."""
    rows, depth, columns = sizes
    panel = target().tile_columns(out.dtype)
    # A block of B takes half of L2. The rest is for what passes through: A, C and the source of the next B.
    block_depth = even_block(depth, target().tile_depth)
    block_columns = even_block(columns, target().l2_bytes // 2 // out.dtype.itemsize // block_depth, panel)
    block_rows, block_columns = _share_out(math.prod(batch), rows, depth, columns, block_columns, panel)
    cycles = block_rows * block_columns * (depth + 8) // panel
    grid = ceil_div(rows, block_rows), ceil_div(columns, block_columns)

    for task in tasks(*batch, *grid, cost=cycles):
        index, row, column = task[:-2], task[-2] * block_rows, task[-1] * block_columns
        c = out + ((flat_index(index, batch) * rows + row) * columns + column)
        height, breadth = min(block_rows, rows - row), min(block_columns, columns - column)
        panels = scratch(out.dtype, block_depth * block_columns)
        for k in range(0, max(depth, 1), block_depth):
            thickness = min(block_depth, depth - k)

            def write(i: int, j: int, value: Vector, count: int | None) -> None:
                if k > 0:
                    value += load(c, i * columns + j, target().lanes(out.dtype), count)
                if epilogue is not no_epilogue and k + thickness == depth:
                    value = epilogue(value, row + i, column + j, count, *arguments)
                store(c, i * columns + j, value, count)

            pack_panels(b.at(index).at(k, column), panels, thickness, breadth)
            multiply = _multiply_transposed if a_is_transposed else multiply_block
            multiply(a.at(index).at(row, k), panels, height, thickness, breadth, write, Matrix(c, columns, 1))


def _share_out(
    batches: int, rows: int, depth: int, columns: int, block_columns: int, panel: int
) -> tuple[int, int]:
    """Rows and columns of one task, such that the tasks divide evenly among the threads."""
    threads = thread_count()
    row_blocks, column_blocks = ceil_div(rows, _TASK_ROWS), ceil_div(columns, block_columns)
    if batches * rows * columns * depth < 8192 * panel:
        threads = 1
    while (
        batches * row_blocks * column_blocks % threads != 0
        and batches * row_blocks * column_blocks < 8 * threads
    ):
        # More row blocks pack B more often, and more column blocks read A more often.
        if columns * row_blocks >= rows * column_blocks and columns >= 2 * panel * (column_blocks + 1):
            column_blocks += 1
        else:
            row_blocks += 1
    block_rows = even_block(rows, ceil_div(max(rows, 1), max(row_blocks, 1)), target().tile_rows)
    return block_rows, even_block(columns, ceil_div(max(columns, 1), max(column_blocks, 1)), panel)


def _multiply_transposed(
    a: Matrix, panels: Buffer, rows: int, depth: int, columns: int, write: Write, c: Matrix
) -> None:
    """Each step of depth through a transposed A is on another page, so copy a few rows close together."""
    copied = scratch(panels.dtype, depth * _COPIED_ROWS)
    width = target().lanes(panels.dtype)
    for first in range(0, rows, _COPIED_ROWS):
        height = min(_COPIED_ROWS, rows - first)
        if height == _COPIED_ROWS:
            for k in range(depth):
                for i in unroll(0, _COPIED_ROWS, width):
                    store(copied, k * _COPIED_ROWS + i, load(a.at(first, k).data, i, width))
        else:
            for k in range(depth):
                for i in lanes(height):
                    copied[k * _COPIED_ROWS + i] = a.at(first, k).data[i]
        part = Matrix(copied, 1, _COPIED_ROWS)
        multiply_block(
            part, panels, height, depth, columns, lambda i, *rest: write(first + i, *rest), c.at(first, 0)
        )
