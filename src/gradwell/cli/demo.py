"""`gradwell demo`: its options and what it prints. The training is in `classifier.py`."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from rich.console import Console
from rich.progress import track

import gradwell as gw
from gradwell.cli import classifier
from gradwell.datasets._digits import load_digits


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        shown = click.format_filename(path)
        raise click.ClickException(
            f"Can't write '{shown}': {error.strerror}. Choose another --out."
        ) from None


def _prepare(weights: Path) -> None:
    """Find out now, and not after the training, whether the weights can be saved."""
    with _writing(weights):
        weights.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=weights.parent).close()
        if weights.exists():
            weights.open("ab").close()


@click.command()
@click.option("--data", default="digits", show_default=True, metavar="NAME", help="The data set to learn.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default="gradwell-demo",
    show_default=True,
    metavar="DIR",
    help="The folder for the trained weights.",
)
def demo(data: str, out: Path) -> None:
    """Train a small network to read handwritten digits."""
    if data != "digits":
        raise click.BadParameter(
            f"'{data}' isn't known. The only data set so far is 'digits'.", param_hint="--data"
        )
    weights = out / "digits.safetensors"
    _prepare(weights)

    training, test = load_digits()
    gw.manual_seed(0)
    model = classifier.make_model()
    size = sum(parameter.numel() for parameter in model.parameters())
    click.echo(f"digits: {len(training.labels):,} images to train on, {len(test.labels):,} held out")
    click.echo(f"model: a convolutional network of {size:,} parameters")
    click.echo("The first run on a machine also compiles its kernels.")

    console = Console(highlight=False, markup=False)
    losses = classifier.train(model, *training)
    if console.is_interactive:
        losses = iter(track(losses, "training", classifier.EPOCHS, console=console, transient=True))
    for epoch, loss in enumerate(losses, 1):
        console.print(f"epoch {epoch:2}/{classifier.EPOCHS}  loss {loss:.4f}", soft_wrap=True)

    with _writing(weights):
        gw.save(model.state_dict(), weights)
    click.echo(f"weights: {click.format_filename(weights)}")
    click.echo(f"test accuracy: {classifier.accuracy(model, *test):.4f}")
