"""`rnn generate`."""

import codecs
import os
import sys
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

import click
import numpy as np

from darkcl.cli.grammar import Command, model_flags
from darkcl.cli.terminal import printable
from darkcl.device.device import open_device
from darkcl.errors import FormatError, UsageError
from darkcl.formats.text import excerpt, read_lines
from darkcl.frontends.darknet.builder import Settings
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.layers.softmax import LEAST_TEMPERATURE
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.inference.forward import forward
from darkcl.inference.runner import Runner

_LEAST_CHANCE = 1e-4  # As in Darknet, a symbol that is less likely is never drawn.


@click.command(cls=Command)
@click.argument("cfg")
@click.argument("weights", required=False)
@click.option(
    "-len", "length", type=click.IntRange(0, 1 << 40), default=1000, show_default=True, help="Symbols to add."
)
@click.option("-seed", metavar="TEXT", help="The text to go on from. The default is two newlines, or the first token.")
@click.option("-temp", type=float, default=0.7, show_default=True, help="Lower is more predictable.")
@click.option("-srand", type=int, help="Seed the random draws, so that the text can be repeated.")
@click.option("-tokens", metavar="FILE", help="The network's symbols, one a line. The default is bytes.")
@model_flags
def generate(
    cfg: str,
    weights: str | None,
    length: int,
    seed: str | None,
    temp: float,
    srand: int | None,
    tokens: str | None,
    loading: dict[str, Any],
) -> None:
    """Print text that a recurrent network makes up."""
    if not LEAST_TEMPERATURE <= temp <= 1 / LEAST_TEMPERATURE:
        raise UsageError(f"-temp must be from {LEAST_TEMPERATURE:f} to {1 / LEAST_TEMPERATURE:.0f}, not {temp}")
    file = None if weights is None else WeightsFile(weights)
    model = DarknetModel(read_cfg(cfg), file, loading["dialect"], Settings(temperature=temp))
    count, outputs = model.input_shape.size, model.native.results[0].tensor.shape.size
    if model.native.heads or outputs != count:
        raise UsageError(f"{cfg} does not predict text: it has {count} inputs and {outputs} outputs")
    spellings, start = _bytes(count, seed) if tokens is None else _tokens(tokens, count, seed)
    runner = Runner(model, open_device(loading["device"]), loading["precision"])
    start, rng = start or [0], np.random.default_rng(None if srand is None else srand % (1 << 64))
    _print(spellings[symbol] for symbol in chain(start, islice(_continuation(runner, start, rng), length)))


def _bytes(count: int, seed: str | None) -> tuple[list[bytes], list[int]]:
    """How each symbol is printed, and the seed's symbols."""
    if count > 256:
        raise UsageError(f"this network has {count} symbols, which are not bytes; name them with -tokens FILE")
    start = list(os.fsencode("\n\n" if seed is None else seed))
    if max(start, default=0) >= count:
        raise UsageError(f"-seed holds the byte {max(start)}, but this network has only {count} symbols")
    return [bytes([symbol]) for symbol in range(count)], start


def _tokens(path: str, count: int, seed: str | None) -> tuple[list[bytes], list[int]]:
    words = read_lines(path, "tokens file")
    while words and not words[-1]:
        words.pop()
    if len(words) != count:
        raise FormatError(f"{path} has {len(words)} tokens, but the network has {count} symbols")
    start = []
    for word in (seed or "").split():
        if word not in words:
            raise UsageError(f"-seed holds {excerpt(word)}, which is not a token in {path}")
        start.append(words.index(word))
    return [f"{word} ".encode() for word in words], start


def _continuation(runner: Runner, start: list[int], rng: np.random.Generator) -> Iterator[int]:
    _, h, w, c = shape = runner.model.input_shape

    def chances_after(symbol: int) -> Any:
        one_hot = (np.arange(shape.size) == symbol).astype(np.float32)
        return forward(runner, one_hot.reshape(1, c, h, w))[0].ravel().astype(np.float64)

    *earlier, symbol = start
    for each in earlier:
        chances_after(each)
    while True:
        chances = chances_after(symbol)
        if not (np.isfinite(chances).all() and chances.max() > 0):
            raise FormatError(f"{runner.model.origin} gave no symbol a chance: its output is not probabilities")
        if chances.max() >= _LEAST_CHANCE:
            chances[chances < _LEAST_CHANCE] = 0
        chances = chances.clip(0)
        symbol = int(rng.choice(len(chances), p=chances / chances.sum()))
        yield symbol


def _print(pieces: Iterable[bytes]) -> None:
    """The bytes as they are made. A terminal is shown them as text, with nothing in it that it would obey."""
    if sys.stdout.isatty():
        for text in codecs.iterdecode(pieces, "utf-8", "replace"):
            print("".join(each if each in "\n\t" else printable(each) for each in text), end="", flush=True)
    else:
        for piece in pieces:
            sys.stdout.buffer.write(piece)
            sys.stdout.buffer.flush()
    print()
