"""The names that a command works with: those of its classes, and of its files."""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path

import click

from darkcl import zoo
from darkcl.errors import FormatError, UsageError
from darkcl.formats.data import read_data, read_names
from darkcl.formats.text import StrPath, same_file


def names_in_data(path: str) -> Path:
    data = read_data(path)
    names = data.path("labels" if "labels" in data and "names" not in data else "names")
    if "classes" in data and data.integer("classes") > (count := len(read_names(names))):
        data.warn(f"classes={data.integer('classes')}, but {names} has {count} names", "classes")
    return names


def implied_names(cfg: str, weights: str, data: str, count: int) -> list[str] | None:
    """For the short commands: a .names file beside the model, else Darknet's implied `data` file, if they fit.

    A detector of 80 classes with neither is taken for one of COCO.
    """
    for beside in (Path(cfg), Path(weights)):
        with suppress(FormatError, ValueError):
            if len(names := read_names(beside.with_suffix(".names"))) == count:
                return names
    with suppress(FormatError):
        if read_data(data).integer("classes", count) == count <= len(names := read_names(names_in_data(data))):
            return names[:count]
    return list(zoo.COCO_NAMES) if (data, count) == ("cfg/coco.data", len(zoo.COCO_NAMES)) else None


def with_named_model(ctx: click.Context, words: list[str], positions: list[int]) -> list[str]:
    """A model's name as CFG stands for both CFG and WEIGHTS. `positions` says which words are not flags or values."""
    arguments = [each.name for each in ctx.command.params if isinstance(each, click.Argument)]
    at = dict(zip(arguments, positions, strict=False)).get("cfg")
    if at is None or set(words) & set(ctx.help_option_names) or not zoo.is_name(words[at]):
        return words
    files = [zoo.fetch_cfg(words[at])]
    following = [words[position] for position in positions if position > at]
    if "weights" in arguments and not (following and re.search(r"\.(weights|backup|conv\.\d+)$", following[0])):
        files.append(zoo.fetch_weights(words[at]))
    return [*words[:at], *map(str, files), *words[at + 1 :]]


def refuse_overwriting(outputs: Iterable[StrPath | None], inputs: Iterable[StrPath | None]) -> None:
    for output, given in product(filter(None, outputs), filter(None, inputs)):
        if same_file(output, given):
            raise UsageError(f"{output} is one of the inputs, so it cannot also be written")
