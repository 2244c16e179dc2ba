"""Text from a recurrent network that predicts the next symbol."""

import os
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np
from numpy.typing import NDArray

from darkcl.errors import FormatError, UsageError
from darkcl.formats.files import StrPath
from darkcl.formats.text import excerpt, read_lines
from darkcl.network import Network, predictor_of

_LEAST_CHANCE = 1e-4  # As in Darknet, a symbol that is less likely is never drawn.


def generate_text(
    net: Network, length: int, start: str | None = None, tokens: StrPath | None = None, seed: int | None = None
) -> Iterator[bytes]:
    """The symbols of `start`, and then `length` more, each as soon as it is drawn.

    Symbols are bytes, unless the file `tokens` lists them. `seed` makes the random draws repeatable.
    """
    model = predictor_of(net).model
    count = model.input_shape.size
    if model.task not in ("classify", None) or model.classes != count:
        raise UsageError(f"{model.origin} does not predict text: it has {count} inputs and {model.classes} outputs")
    spellings, symbols = _bytes(count, start) if tokens is None else _tokens(tokens, count, start)
    symbols, rng = symbols or [0], np.random.default_rng(None if seed is None else seed % (1 << 64))
    return (spellings[symbol] for symbol in chain(symbols, islice(_continuation(net, symbols, rng), length)))


def _bytes(count: int, seed: str | None) -> tuple[list[bytes], list[int]]:
    """How each symbol is printed, and the seed's symbols."""
    if count > 256:
        raise UsageError(f"this network has {count} symbols, which are not bytes; name them with -tokens FILE")
    start = list(os.fsencode("\n\n" if seed is None else seed))
    if max(start, default=0) >= count:
        raise UsageError(f"-seed holds the byte {max(start)}, but this network has only {count} symbols")
    return [bytes([symbol]) for symbol in range(count)], start


def _tokens(path: StrPath, count: int, seed: str | None) -> tuple[list[bytes], list[int]]:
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


def _continuation(net: Network, start: list[int], rng: np.random.Generator) -> Iterator[int]:
    model = predictor_of(net).model

    def chances_after(symbol: int) -> NDArray[np.float64]:
        one_hot = (np.arange(model.input_shape.size) == symbol).astype(np.float32)
        return net.forward(one_hot[None])[0].ravel().astype(np.float64)

    *earlier, symbol = start
    for each in earlier:
        chances_after(each)
    while True:
        chances = chances_after(symbol)
        if not (np.isfinite(chances).all() and chances.max() > 0):
            raise FormatError(f"{model.origin} gave no symbol a chance: its output is not probabilities")
        if chances.max() >= _LEAST_CHANCE:
            chances[chances < _LEAST_CHANCE] = 0
        chances = chances.clip(0)
        symbol = int(rng.choice(len(chances), p=chances / chances.sum()))
        yield symbol
