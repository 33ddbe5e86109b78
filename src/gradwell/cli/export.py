"""`gradwell export`: a saved graph or an ONNX model, in another format."""

from pathlib import Path

import click

import gradwell as gw
from gradwell.cli.models import MODEL_PATH, named_inputs, one_line_errors, open_model, printable


def _parse_sizes(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    sizes = {}
    for each in given:
        name, _sign, value = each.rpartition("=")
        if not (name and value.isascii() and value.isdigit() and 0 < len(value.lstrip("0")) < 16):
            raise click.BadParameter(f"{each!r} isn't a name and a positive size, such as length=128.")
        sizes[name] = int(value)
    return sizes


@click.command()
@click.argument("model", type=MODEL_PATH)
@click.argument("out", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--target", metavar="T", help="The machine that native code is for, such as aarch64-linux.")
@click.option(
    "--size",
    "sizes",
    multiple=True,
    metavar="NAME=N",
    callback=_parse_sizes,
    help="Fix a named size, as LiteRT needs for all but the batch. It can be repeated.",
)
def export(model: Path, out: Path, target: str | None, sizes: dict[str, int]) -> None:
    """Convert a .gwm or .onnx MODEL.

    The suffix of OUT picks the format: .gwm, .onnx, .tflite, or for native code .so, .dll, .dylib, .o or
    .wasm.
    """
    with one_line_errors():
        loaded = open_model(model)
        inputs = named_inputs(loaded)
        names = list(dict.fromkeys(n for spec in inputs for n in spec.shape if isinstance(n, str)))
        if unknown := [name for name in sizes if name not in names]:
            raise ValueError(f"This model has no size {unknown[0]!r}. Its named sizes are {names}.")
        specs = [
            gw.TensorSpec([sizes.get(n, n) if isinstance(n, str) else n for n in x.shape], x.dtype, x.name)
            for x in inputs
        ]
        gw.deploy.export(loaded, specs, out, target=target)
        click.echo(f"{printable(click.format_filename(out))}: {out.stat().st_size:,} bytes")
