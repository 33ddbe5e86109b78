"""What the commands that open a model have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from gradwell.deploy import Model
    from gradwell.graph.specs import TensorSpec

MODEL_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)


def printable(text: str) -> str:
    """Text from a file, with escapes for whatever a terminal would act on."""
    return "".join(each if each.isprintable() else repr(each)[1:-1] for each in text)


@contextmanager
def one_line_errors() -> Iterator[None]:
    """A model can raise nearly any built-in error: its own checks are part of it."""
    try:
        yield
    except Exception as error:
        raise click.ClickException(printable(" ".join(map(str.strip, str(error).split("\n"))))) from None


def open_model(path: Path) -> "Model":
    """`gw.jit.save` writes a saved graph under any suffix."""
    from gradwell.deploy import gwm, load

    return load(path) if path.suffix.lower() == ".onnx" else gwm.read(path)


def named_inputs(model: "Model") -> tuple["TensorSpec", ...]:
    """ONNX can leave a size open without a name, and `--size` needs one."""
    from gradwell.deploy.freezing import named_specs

    return named_specs(model, model.inputs)
