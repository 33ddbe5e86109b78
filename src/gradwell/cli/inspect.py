"""`gradwell inspect`: what a saved graph or an ONNX model takes, gives and does."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from gradwell.cli.models import MODEL_PATH, named_inputs, one_line_errors, open_model, printable


def _section(title: str, rows: Iterable[Sequence[str]]) -> None:
    cells = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    click.echo(title)
    for row in cells:
        click.echo("  " + "  ".join(map(str.ljust, row, widths)).rstrip())


@click.command()
@click.argument("model", type=MODEL_PATH)
def inspect(model: Path) -> None:
    """Show the inputs, outputs, operations and size of a .gwm or .onnx MODEL."""
    with one_line_errors():
        loaded = open_model(model)
        operations, size = loaded.count_operations(), model.stat().st_size
    for title, specs in (("inputs", named_inputs(loaded)), ("outputs", loaded.outputs)):
        _section(title, [(str(x.name), x.dtype.name, f"({', '.join(map(str, x.shape))})") for x in specs])
    _section("operations", [(name, f"{count:,}") for name, count in operations.most_common()])
    weights = [*loaded.parameters(), *loaded.buffers()]
    numbers, nbytes = sum(each.numel() for each in weights), sum(each.nbytes for each in weights)
    described = f"{numbers:,} numbers in {len(weights):,} tensors, {nbytes:,} bytes"
    _section("size", [("weights", described), ("file", f"{size:,} bytes")])
