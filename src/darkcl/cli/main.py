"""The commands, and how a failure ends one."""

import sys
from collections.abc import Sequence

import click

from darkcl import __version__
from darkcl.cli.grammar import Group
from darkcl.cli.terminal import complain, reporting, tell
from darkcl.cli.verbs import CLASSIFIER_VERBS, DETECTOR_VERBS, RNN_VERBS, VERBS
from darkcl.errors import DarkclError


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
    try:
        with reporting():
            darkcl.main(arguments, prog_name="darkcl", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(2)
    except click.UsageError as error:
        complain(error.format_message())
        tell(f"See `{error.ctx.command_path if error.ctx else 'darkcl'} --help`.")
        sys.exit(2)
    except (DarkclError, OSError) as error:
        complain(error)
        sys.exit(1)
    except MemoryError:
        complain("this computer ran out of memory")
        sys.exit(1)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(130)
