"""Products with one row or one column. They are bound by reading the matrix, so nothing is packed."""

from gradwell.compiler.language import Buffer, fma, lanes, scratch, tasks, thread_count, unroll
from gradwell.kernels.matmul import Batched
from gradwell.kernels.tiles import Matrix
from gradwell.kernels.vectors import ceil_div, even_block, flat_index, round_up
from gradwell.runtime.kernel import kernel

_OUTPUTS = 2048  # at most, in one task. Long runs of a row suit the prefetcher, and their sums fit in L1.
_FEW_OUTPUTS = 64  # the least that are worth a task
_RUN = 4096  # terms that are summed before they join the total, which keeps a long sum accurate
_SHORT = 12  # terms, below which summing a vector's lanes would be most of the work
_TOGETHER = 4  # lines of the matrix that are read in one pass


@kernel
def matvec(
    a: Batched,
    b: Batched,
    bias: Buffer | None,
    out: Buffer,
    batch: tuple[int, ...],
    sizes: tuple[int, int, int],
    is_one_row: bool,
) -> None:
    """`out = a @ b + bias`, where `sizes` (rows, depth, columns) has one row or one column."""
    depth, count = sizes[1], sizes[2] if is_one_row else sizes[0]
    blocks = round_up(max(ceil_div(count, _OUTPUTS), 1), thread_count())
    block = even_block(count, max(ceil_div(count, blocks), _FEW_OUTPUTS), 16)
    for task in tasks(*batch, ceil_div(count, block), cost=min(block, count) * (depth // 4 + 1)):
        index, first = task[:-1], task[-1] * block
        vector, matrix = (
            (a.at(index), b.at(index)) if is_one_row else (b.at(index).transposed(), a.at(index).transposed())
        )
        outputs, totals = min(block, count - first), out + (flat_index(index, batch) * count + first)
        for j in lanes(outputs):
            totals[j] = 0 if bias is None else bias[first + j if is_one_row else 0]
        for k in range(0, depth, _RUN):
            operands = vector.at(0, k), matrix.at(k, first), totals, min(_RUN, depth - k), outputs
            if matrix.column_stride == 1 and count > 1:
                _add_scaled_rows(*operands)
            elif depth < _SHORT <= count:
                _add_short_products(*operands)
            else:
                _add_dot_products(*operands)


def _add_dot_products(vector: Matrix, matrix: Matrix, totals: Buffer, depth: int, outputs: int) -> None:
    for j in range(outputs):
        total = totals.dtype(0)
        for k in lanes(depth, vectors=4):
            total = fma(vector.at(0, k).data[0], matrix.at(k, j).data[0], total)
        totals[j] += total


def _add_short_products(vector: Matrix, matrix: Matrix, totals: Buffer, depth: int, outputs: int) -> None:
    for j in lanes(outputs):
        total, start = totals[j], j * matrix.column_stride
        for k in range(depth):
            total = fma(vector.at(0, k).data[0], matrix.at(k, 0).data[start], total)
        totals[j] = total


def _add_scaled_rows(vector: Matrix, matrix: Matrix, totals: Buffer, depth: int, outputs: int) -> None:
    sums = scratch(totals.dtype, _OUTPUTS)
    for j in lanes(outputs):
        sums[j] = 0

    def add_rows(first: int, count: int) -> None:
        factors = [vector.at(0, first + k).data[0] for k in range(count)]
        for j in lanes(outputs):
            total = sums[j]
            for k in unroll(count):
                total = fma(factors[k], matrix.at(first + k, 0).data[j], total)
            sums[j] = total

    whole = depth - depth % _TOGETHER
    for k in range(0, whole, _TOGETHER):
        add_rows(k, _TOGETHER)
    for k in range(whole, depth):
        add_rows(k, 1)
    for j in lanes(outputs):
        totals[j] += sums[j]
