"""Serial copies of a small matrix, as it is or transposed, for tasks that rearrange what they work on."""

from gradwell.compiler.language import lanes, load, out_of_line, store, target
from gradwell.compiler.types import Type
from gradwell.kernels.tiles import Matrix
from gradwell.kernels.vectors import transpose


def copy_rows(source: Matrix, out: Matrix, rows: int, columns: int) -> None:
    """The columns of both must be consecutive."""
    for i in range(rows):
        for j in lanes(columns, vectors=4):
            out.at(i, 0).data[j] = source.at(i, 0).data[j]


@out_of_line
def copy_transposed(source: Matrix, out: Matrix, rows: int, columns: int, through: Type) -> None:
    """`out[j, i] = source[i, j]`, in vectors of the type `through`. Out's columns must be consecutive."""
    width = target().lanes(through)
    whole_rows = rows - rows % width
    whole_columns = columns - columns % width if source.column_stride == 1 else 0
    for i in range(0, whole_rows, width):
        for j in range(0, whole_columns, width):
            square = [through(load(source.at(i + k, 0).data, j, width)) for k in range(width)]
            for k, row in enumerate(transpose(square)):
                store(out.at(j + k, 0).data, i, row)
    for j in range(0 if whole_rows < rows else whole_columns, columns):
        for i in range(whole_rows if j < whole_columns else 0, rows):
            out.at(j, 0).data[i] = source.at(i, j).data[0]
