"""The `darkcl` command."""

import atexit
import gc
import sys
from collections.abc import Sequence

import click

from darkcl import __version__
from darkcl.cli.exit_status import ending_for
from darkcl.cli.grammar import Group, Invocation
from darkcl.cli.terminal import complain, reporting
from darkcl.cli.verbs import CLASSIFIER_VERBS, DETECTOR_VERBS, RNN_VERBS, VERBS


@click.group(
    cls=Group, verbs=VERBS, context_settings={"help_option_names": ["--help", "-help", "-h"], "max_content_width": 100}
)
@click.version_option(__version__, "--version", "-version", prog_name="darkcl", message="%(prog)s %(version)s")
def darkcl() -> None:
    """Darknet on any OpenCL device. Commands and one-dash flags are Darknet's own."""


@darkcl.group(verbs=DETECTOR_VERBS)
def detector() -> None:
    """Work with a detector and its .data file."""


@darkcl.group(verbs=CLASSIFIER_VERBS)
def classifier() -> None:
    """Work with a classifier and its .data file."""


@darkcl.group(verbs=RNN_VERBS)
def rnn() -> None:
    """Work with a network that predicts text."""


def main(arguments: Sequence[str] | None = None) -> None:
    if arguments is None:  # The process is ours, so spare it the search for cycles among all that is left at exit.
        atexit.register(gc.freeze)
    invocation = Invocation(sys.argv[1:] if arguments is None else list(arguments))
    try:
        with reporting(), invocation.lasting:
            darkcl.main(arguments, prog_name="darkcl", standalone_mode=False, obj=invocation)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except BaseException as error:
        if not (ending := ending_for(error)):
            raise
        if ending.message:
            complain(ending.message)
        sys.exit(ending.status)
