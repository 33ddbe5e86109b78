"""The kernel that fills a tensor from the positions of its elements."""

from collections.abc import Callable
from typing import Any

from gradwell.compiler.language import Buffer, Number, parallel
from gradwell.runtime.kernel import kernel


@kernel
def tabulate(
    function: Callable[..., Any], settings: tuple[Number, ...], out: Buffer, rows: int, columns: int
) -> None:
    for row, column in parallel(rows, columns):
        out[row * columns + column] = function(row, column, columns, *settings)
