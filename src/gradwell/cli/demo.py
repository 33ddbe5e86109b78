"""`gradwell demo`: its options and messages. `demo_data` reads the images, and `demo_run` does the rest."""

from __future__ import annotations

import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from gradwell.cli.demo_data import Task


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        shown = click.format_filename(error.filename or path)
        raise click.ClickException(
            f"Can't write '{shown}': {error.strerror}. Choose another --out."
        ) from None


def _prepare(*files: Path) -> None:
    """Find out now, and not after the training, whether the results can be saved."""
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=file.parent).close()
        if file.exists():
            file.open("ab").close()


def _task(data: str, out: Path) -> Task:
    from gradwell.cli import demo_data
    from gradwell.data.readers.files import DataFileError
    from gradwell.datasets import NAMES, DownloadError, loading

    name, is_folder = loading.known_name(data), data not in NAMES and os.path.isdir(os.path.expanduser(data))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: click.echo(f"Warning: {message}", err=True)
            if is_folder:
                return demo_data.from_folder(Path(data).expanduser(), out)
            if name:
                return demo_data.standard(name)
    except (DataFileError, DownloadError, ModuleNotFoundError, OSError) as error:
        raise click.ClickException(click.format_filename(str(error))) from None
    shown = click.format_filename(data)
    raise click.BadParameter(
        f"'{shown}' is neither a folder nor one of {', '.join(NAMES)}.", param_hint="--data"
    )


@click.command()
@click.option(
    "--data",
    default="digits",
    show_default=True,
    metavar="NAME_OR_FOLDER",
    help="digits, mnist, fashion_mnist, cifar10, cifar100, or a folder with a subfolder of pictures for each "
    "class. Those may be inside train/ and test/.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="gradwell-demo",
    show_default=True,
    metavar="DIR",
    help="The folder for the weights, TensorBoard's logs and a picture of predictions.",
)
@click.option("--epochs", type=click.IntRange(min=1), help="By default, fewer for more images.")
def demo(data: str, out: Path, epochs: int | None) -> None:
    """Train a small network to classify images: by default, handwritten digits."""
    from gradwell.cli import demo_run

    task = _task(data, out)
    with _writing(out):
        _prepare(demo_run.weights_file(task, out), out / "predictions.png")
        demo_run.run(task, out, epochs)
