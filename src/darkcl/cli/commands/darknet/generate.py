"""`rnn generate`."""

import codecs
import sys
from collections.abc import Iterable

import click

from darkcl.cli.grammar import Command, runs_model
from darkcl.cli.model_argument import ModelArgument
from darkcl.cli.terminal import printable
from darkcl.errors import UsageError
from darkcl.frontends.darknet.builder import Settings
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.layers.softmax import LEAST_TEMPERATURE
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.frontends.loader import class_names
from darkcl.generation import generate_text


@click.command(cls=Command)
@click.option(
    "-len", "length", type=click.IntRange(0, 1 << 40), default=1000, show_default=True, help="Symbols to add."
)
@click.option("-seed", metavar="TEXT", help="The text to go on from. The default is two newlines, or the first token.")
@click.option("-temp", type=float, default=0.7, show_default=True, help="Lower is more predictable.")
@click.option("-srand", type=int, help="Seed the random draws, so that the text can be repeated.")
@click.option("-tokens", metavar="FILE", help="The network's symbols, one a line. The default is bytes.")
@runs_model(weights="optional", resizable=False)
def generate(
    model: ModelArgument, length: int, seed: str | None, temp: float, srand: int | None, tokens: str | None
) -> None:
    """Print text that a recurrent network makes up."""
    if not LEAST_TEMPERATURE <= temp <= 1 / LEAST_TEMPERATURE:
        raise UsageError(f"-temp must be from {LEAST_TEMPERATURE:f} to {1 / LEAST_TEMPERATURE:.0f}, not {temp}")
    weights = None if model.weights is None else WeightsFile(model.weights)
    tempered = DarknetModel(read_cfg(model.file), weights, model.dialect, Settings(temperature=temp))
    _print(generate_text(model.on_device(tempered, class_names(tempered, None)), length, seed, tokens, srand))


def _print(pieces: Iterable[bytes]) -> None:
    """Print the bytes as they are made. On a terminal, control characters are escaped."""
    if sys.stdout.isatty():
        for text in codecs.iterdecode(pieces, "utf-8", "replace"):
            print("".join(each if each in "\n\t" else printable(each) for each in text), end="", flush=True)
    else:
        for piece in pieces:
            sys.stdout.buffer.write(piece)
            sys.stdout.buffer.flush()
    print()
