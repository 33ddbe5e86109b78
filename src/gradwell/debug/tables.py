"""Tables and quantities as plain text."""

from __future__ import annotations

import io
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

_ANY_WIDTH = 1 << 16


def _cell(text: str) -> Text:
    """A user's name is no markup, and can't start a line or move the cursor."""
    return Text("".join(each if each.isprintable() else repr(each)[1:-1] for each in text))


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], text_columns: int = 1) -> str:
    """The columns after the text columns hold numbers, and are aligned at the right."""
    columns = [
        Column(each, justify="left" if at < text_columns else "right") for at, each in enumerate(headers)
    ]
    laid_out, file = Table(*columns, box=None, pad_edge=False), io.StringIO()
    for row in rows:
        laid_out.add_row(*map(_cell, row))
    Console(file=file, width=_ANY_WIDTH, color_system=None, force_jupyter=False).print(laid_out)
    return "\n".join(line.rstrip() for line in file.getvalue().splitlines())


def as_time(nanoseconds: float) -> str:
    return f"{nanoseconds / 1e6:,.3f} ms"


def as_bytes(count: int) -> str:
    for power, unit in (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if count >> power:
            return f"{count / (1 << power):.1f} {unit}"
    return f"{count} B"
