"""CSV files as people save them.

`layout` finds the delimiter and the header, `rows` cuts the file into blocks of cells, `cells` says what each
cell could be, and `columns` decides each column's type from all of them. Python's `csv` splits the rows,
since it knows their lines and can stop at any of them. pyarrow does the work on cells.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gradwell.data.pipeline.dataset import Dataset
from gradwell.data.pipeline.stage import END
from gradwell.data.readers.csv.cells import MISSING
from gradwell.data.readers.csv.columns import Schema, Survey
from gradwell.data.readers.csv.layout import Hints, Layout, find_layout
from gradwell.data.readers.csv.rows import Rows
from gradwell.data.readers.files import Paths, end_to_end, find_files
from gradwell.data.readers.tables import BlockReader, Selection, TableFile, require_names


class _Blocks(BlockReader):
    def __init__(self, path: Path, layout: Layout, schema: Schema) -> None:
        super().__init__()
        self.schema, self.source = schema, Rows(path, layout, schema.selection)

    def next_start(self) -> Any:
        return self.source.place()

    def go_to(self, start: Any) -> None:
        self.source.seek(start)

    def read_block(self) -> Any:
        block = self.source.next()
        return END if block is END else self.schema.convert(block)

    def close(self) -> None:
        self.source.close()


def read_csv(
    paths: Paths,
    label: str | None = None,
    *,
    columns: Sequence[str] | None = None,
    dtypes: Mapping[str, Any] | None = None,
    defaults: Mapping[str, Any] | None = None,
    na_values: Sequence[str] = MISSING,
    delimiter: str | None = None,
    decimal: str | None = None,
    header_line: int | None = None,
    names: Sequence[str] | None = None,
    quotes: bool = True,
    encoding: str = "utf-8",
) -> Dataset:
    """A dict of the columns for each row, or with `label` a pair of the other columns and that one.

    This call reads the files through once, in constant memory, to choose each column's dtype from all of its
    cells. What is damaged or ambiguous raises `DataFileError` here, with its line and what to do.

    Keys are spelt as in `columns`, or else as in the header; in lower case if `label` is and the header's
    name for it isn't. Looking one up ignores case, spaces and underscores.

    `dtypes` gives columns a dtype or `str`, and `defaults` a value for their missing cells. `names` is for a
    file without a header, or with `header_line` replaces it. The delimiter, the decimal mark and the header's
    line are found unless they are given. Without `quotes`, a quotation mark is a character like any other.

    >>> _ = open("flowers.csv", "w").write("Petal;Species\\n1,5;setosa\\n4,25;virginica\\n")
    >>> next(iter(gw.data.read_csv("flowers.csv", label="species")))
    ({'petal': tensor(1.5000)}, 'setosa')
    """
    require_names(label, columns=columns, names=names, na_values=na_values)
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", not {decimal!r}.')
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one character, and no quote or line end, not {delimiter!r}.")
    if header_line is not None and header_line < 1:
        raise ValueError(f"header_line counts from 1, and can't be {header_line}.")
    wanted = [*(columns or ()), *([] if label is None else [label])]
    hints = Hints(encoding, quotes, delimiter, header_line, names, wanted)
    layouts = [(path, find_layout(path, hints)) for path in find_files(paths)]
    find = layouts[0][1].finder()
    selection = Selection.of(find, columns, label)
    survey = Survey(selection, na_values)
    counts = [survey.read(Rows(path, layout, selection)) for path, layout in layouts]
    has_semicolons = any(layout.delimiter == ";" for _, layout in layouts)
    schema = survey.decide(
        selection.settings(find, dtypes), selection.settings(find, defaults), decimal, has_semicolons
    )
    return end_to_end([
        TableFile(f"csv({schema.describe()})", path, partial(_Blocks, layout=layout, schema=schema), count)
        for (path, layout), count in zip(layouts, counts)
    ])  # fmt: skip
