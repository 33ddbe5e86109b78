"""Binary search in sorted rows."""

from gradwell.compiler.language import Buffer, lanes, select, tasks
from gradwell.kernels.vectors import ceil_div
from gradwell.runtime.kernel import kernel

_BLOCK = 1024  # values in a task


@kernel
def search_rows(
    sequences: Buffer,
    values: Buffer,
    out: Buffer,
    rows: int,
    length: int,
    count: int,
    right: bool,
) -> None:
    """For each of a row's `count` values, how many of its `length` sorted elements go before that value.

    Every search takes as many halvings as the longest, so that none branches. A NaN goes last.
    """
    steps = 0
    while length >> steps > 0:
        steps += 1
    for row, block in tasks(rows, ceil_div(count, _BLOCK), cost=min(count, _BLOCK) * (2 * steps + 1)):
        sequence = sequences + row * length
        for i in lanes(row * count + block * _BLOCK, row * count + min((block + 1) * _BLOCK, count)):
            value, low, high = values[i], 0, length
            for _ in range(steps):
                middle = (low + high) >> 1
                probe = sequence[min(middle, length - 1)]
                is_before = (probe > value if right else probe >= value) | (low == high)
                low, high = select(is_before, low, middle + 1), select(is_before, middle, high)
            out[i] = out.dtype(low)
