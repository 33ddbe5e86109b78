"""What the time loops of recurrent layers share: their sizes, and products with weights packed once."""

from typing import NamedTuple

from gradwell.compiler.language import (
    Buffer,
    Vector,
    load,
    scratch,
    target,
    tasks,
    unroll,
)
from gradwell.kernels.matrix_copies import copy_rows
from gradwell.kernels.tiles import Matrix, Write, add_scaled, multiply_block, pack_panels, zero_tile
from gradwell.kernels.vectors import ceil_div

UNIT_BYTES = 64  # of hidden units in a task: a cache line, and with four gates whole panels on every target
TASK_ROWS = 96  # of the batch, at most
_FEW_ROWS = 2  # up to this batch size a register tile would be mostly padding
UPDATE_CYCLES = 6  # for one hidden unit of one row


class Sizes(NamedTuple):
    steps: int
    batch: int
    hidden: int
    reverse: int

    def first_row(self, step: int) -> int:
        """Where a step's rows start, in a tensor of (time, batch, ...)."""
        return (self.steps - 1 - step if self.reverse != 0 else step) * self.batch


def _multiply_few_rows(a: Matrix, panels: Buffer, rows: int, depth: int, columns: int, write: Write) -> None:
    """`multiply_block` for whole panels, a row at a time. Interleaved sums hide the latency of adding."""
    dtype, vectors = panels.dtype, target().tile_vectors
    width, panel, parts = target().lanes(dtype), target().tile_columns(dtype), 8 // vectors
    whole = depth - depth % parts
    for column in range(0, columns, panel):
        for row in range(rows):

            def add(sums: list[Vector], k: int) -> Vector:
                terms = [load(panels, column * depth + k * panel + v * width, width) for v in range(vectors)]
                return add_scaled(sums, a.at(row, k).data[0], terms)

            tile: Vector = zero_tile(dtype, parts, vectors)
            for k in range(0, whole, parts):
                tile = [add(sums, k + part) for part, sums in enumerate(tile)]
            totals = [sum(sums[v] for sums in tile) for v in range(vectors)]
            for k in range(whole, depth):
                totals = add(totals, k)
            for v in unroll(vectors):
                write(row, column + v * width, totals[v], None)


def multiply_step(a: Matrix, panels: Buffer, rows: int, depth: int, columns: int, write: Write) -> None:
    """The product of a few rows of state with packed weights."""
    if rows <= _FEW_ROWS:
        _multiply_few_rows(a, panels, rows, depth, columns, write)
    else:
        multiply_block(a, panels, rows, depth, columns, write)


def pack_gates(weight: Buffer, packed: Buffer, hidden: int, units: int, gates: int) -> None:
    """For each block of units, the transposed weights of its gates side by side."""
    for block in tasks(ceil_div(hidden, units), cost=gates * units * hidden):
        gathered = scratch(weight.dtype, gates * units * hidden)
        for column in range(gates * units):
            row = column // units * hidden + min(block * units + column % units, hidden - 1)
            copy_rows(
                Matrix(weight + row * hidden, 0, 1), Matrix(gathered + column * hidden, 0, 1), 1, hidden
            )
        pack_panels(
            Matrix(gathered, 1, hidden), packed + block * gates * units * hidden, hidden, gates * units
        )
