"""One matrix product that is too small to share among threads or to cut into cache blocks.

What `matmul.py` spends on planning, and on a tile wider than the matrix, would be most of the work here.
The sums run in the same order as there, so the two give the same bits.
"""

from gradwell.compiler.language import Buffer, load, scratch, store, target, unroll
from gradwell.kernels.epilogue import Block, Epilogue
from gradwell.kernels.tiles import Matrix, add_scaled, zero_tile
from gradwell.kernels.vectors import transpose
from gradwell.runtime.kernel import kernel

_MOST_DEPTH = 64  # a whole number of vectors on every target
_MOST_ROWS, _MOST_COLUMNS = 128, 64  # beyond these, the general kernel's wider tile and its threads win


def is_small(rows: int, depth: int, columns: int) -> bool:
    return rows <= _MOST_ROWS and depth <= _MOST_DEPTH and columns <= _MOST_COLUMNS


@kernel
def small_matmul(
    epilogue: Epilogue, a: Matrix, b: Matrix, bias: Buffer | None, out: Buffer, sizes: tuple[int, int, int]
) -> None:
    """`out = a @ b + bias`, contiguous. One of B's strides is 1."""
    rows, depth, columns = sizes
    width, height = target().lanes(out.dtype), target().vector_registers // 4
    panel = scratch(out.dtype, _MOST_DEPTH * 2 * width)

    def multiply(column: int, vectors: int) -> None:
        counts = [columns - column - v * width for v in range(vectors)]
        for row in range(0, rows, height):
            # Rows past the end repeat the last one, and write it again.
            own_rows = [min(row + i, rows - 1) for i in range(height)]
            a_rows, tile = [a.at(i, 0).data for i in own_rows], zero_tile(out.dtype, height, vectors)
            for k in range(depth):
                b_row = [load(panel, (2 * k + v) * width, width) for v in range(vectors)]
                tile = [
                    add_scaled(sums, each[k * a.column_stride], b_row) for sums, each in zip(tile, a_rows)
                ]
            for v in unroll(vectors):
                start, values = column + v * width, [sums[v] for sums in tile]
                if bias is not None:
                    shift = load(bias, start, width, counts[v])
                    values = [value + shift for value in values]
                if v < vectors - 1 or counts[v] >= width:
                    for i, value in zip(own_rows, values):
                        store(out, i * columns + start, value)
                else:
                    for i, value in zip(own_rows, values):
                        store(out, i * columns + start, value, counts[v])

    for column in range(0, columns, 2 * width):
        for j in range(0, min(2 * width, columns - column), width):
            _pack(b.at(0, column + j), panel + j, depth, columns - column - j)
        if columns - column > width:
            multiply(column, 2)
        else:
            multiply(column, 1)
    epilogue.run(Block(0, rows, columns, columns, 0))


def _pack(b: Matrix, panel: Buffer, depth: int, columns: int) -> None:
    """Copy one vector of each of B's rows into rows that are two vectors apart."""
    width = target().lanes(panel.dtype)
    if b.column_stride == 1:
        for k in range(depth):
            store(panel, 2 * k * width, load(b.data, k * b.row_stride, width, columns))
    else:
        sources = [b.at(0, min(j, columns - 1)).data for j in range(width)]
        for k in range(0, depth, width):
            for i, row in enumerate(transpose([load(source, k, width, depth - k) for source in sources])):
                store(panel, 2 * (k + i) * width, row)
