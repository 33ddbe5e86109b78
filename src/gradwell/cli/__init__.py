"""The `gradwell` command, one subcommand a file."""

import click

from gradwell import __version__
from gradwell.cli.demo import demo


@click.group(commands=[demo], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gradwell", message="%(prog)s %(version)s")
def main() -> None:
    """Gradwell: a deep-learning framework that is Python all the way down."""
