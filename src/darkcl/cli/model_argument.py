"""MODEL on the command line: `CFG WEIGHTS`, or one word that stands for both. Also where its class names come from."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import click

from darkcl import zoo
from darkcl.errors import FormatError
from darkcl.formats.data import read_data, read_names
from darkcl.formats.files import StrPath
from darkcl.frontends import loader
from darkcl.frontends.loader import ClassNumbers, Dialect, ModelFiles
from darkcl.graph.core import Shape
from darkcl.graph.precision import Precision, PrecisionName
from darkcl.model import Model
from darkcl.network import Network, load, predictor_of

ABOUT_MODEL = "An .onnx file, a model's folder, or a published name such as starter, stands for CFG and WEIGHTS."
FOLDER = "darkcl.model_folder"  # A key of click's `meta`.
NO_WEIGHTS = "\0"  # Fills the place of WEIGHTS for a model that is one file. No command line can hold it.

_WEIGHTS_NAME = re.compile(r"\.(weights|backup|conv\.\d+)$")


def expand_model(ctx: click.Context, words: list[str], positions: list[int]) -> list[str]:
    """Replace a one-word model with its files, before click parses. `positions` are those of the arguments."""
    arguments = {each.name: each for each in ctx.command.params if isinstance(each, click.Argument)}
    at = dict(zip(arguments, positions, strict=False)).get("cfg")
    if at is None or set(words) & set(ctx.help_option_names) or not loader.is_whole_model(words[at]):
        return words
    following = next((words[position] for position in positions if position > at), "")
    # A word that looks like weights may be the file to write, if it is new and the line is too short for both.
    is_short = len(positions) < sum(each.required for each in arguments.values())
    has_weights = _WEIGHTS_NAME.search(following) and (os.path.exists(following) or not is_short)  # noqa: PTH110
    if has_weights or "weights" not in arguments:
        files = [str(loader.find_model_file(words[at]))]
    else:
        model, weights, _ = loader.find_files(words[at], names=())
        files = [str(model), NO_WEIGHTS if weights is None else str(weights)]
    if os.path.isdir(words[at]) and not zoo.is_name(words[at]):  # noqa: PTH112 (this one never raises)
        ctx.meta[FOLDER] = words[at]
    return [*words[:at], *files, *words[at + 1 :]]


@dataclass
class ModelArgument:
    """The model that a command was given, with the flags that say how to run it."""

    file: str
    weights: str | None
    folder: str | None  # If the model was named by its folder.
    dialect: Dialect
    size: tuple[int | None, int | None]  # A side that is None is the model's own.
    device: int | str | None
    precision: PrecisionName
    layout: str | None = None
    inputs: list[StrPath] = field(default_factory=list)  # The files read so far, which no output may replace.

    def open(self, names: StrPath | None = None) -> tuple[Model, Sequence[str]]:
        """The model and its class names. This needs no device."""
        files = self._files(names)
        model = loader.open_model(files, self.dialect, self.layout)
        self.inputs += model.paths
        return model, self._or_implied(loader.class_names(model, files.names), model)

    def open_layers(self) -> Model:
        """The model without its weights."""
        model = loader.open_model(ModelFiles(self.file), self.dialect, self.layout)
        self.inputs += model.paths
        return model

    def load(self, names: StrPath | None = None) -> Network:
        """The model on its device."""
        files, size = self._files(names), None
        if any(self.size):
            width, height = self.size
            _, own_height, own_width, _ = (0, 0, 0, 0) if width and height else self.open_layers().input_shape
            size = width or own_width, height or own_height
        net = load(
            *files, device=self.device, precision=self.precision, dialect=self.dialect, size=size, layout=self.layout
        )
        predictor = predictor_of(net)
        self.inputs += predictor.model.paths
        if (implied := self._or_implied(predictor.names, predictor.model)) is predictor.names:
            return net
        return Network(predictor.model, predictor.shape, implied, self.device, predictor.runner.precision)

    def load_with_data(self, data: str) -> Network:
        """The model on its device, with the class names of a .data file."""
        self.inputs.append(data)
        return self.load(names_in_data(data))

    def on_device(self, model: Model, names: Sequence[str]) -> Network:
        """A model that the command opened in its own way."""
        return Network(model, self.shape(model), names, self.device, Precision.named(self.precision))

    def shape(self, model: Model) -> Shape:
        own = model.input_shape
        return own._replace(w=self.size[0] or own.w, h=self.size[1] or own.h)

    def _files(self, names: StrPath | None) -> ModelFiles:
        files = ModelFiles(self.file, self.weights, names)
        if self.folder and (self.weights or loader.is_onnx(self.file)):
            files = loader.find_files(self.folder, files.weights, names)
        if isinstance(files.names, str | os.PathLike):
            self.inputs.append(files.names)
        return files

    def _or_implied(self, names: Sequence[str], model: Model) -> Sequence[str]:
        """A model with no names takes the first that fit: those beside it, then those of Darknet's default .data file.

        A detector of 80 classes that has neither is taken for one of COCO.
        """
        if not isinstance(names, ClassNumbers):
            return names
        count, is_detector = len(names), model.task not in ("classify", None)
        for file in filter(None, (self.file, self.weights)):
            with suppress(FormatError, ValueError):
                if len(found := read_names(path := Path(file).with_suffix(".names"))) == count:
                    self.inputs.append(path)
                    return found
        data = "cfg/coco.data" if is_detector else "cfg/imagenet1k.data"
        with suppress(FormatError):
            fits = read_data(data).integer("classes", count) == count
            if fits and len(found := read_names(path := names_in_data(data))) >= count:
                self.inputs += [data, path]
                return found[:count]
        return list(zoo.COCO_NAMES) if is_detector and count == len(zoo.COCO_NAMES) else names


def names_in_data(path: str) -> Path:
    data = read_data(path)
    names = data.path("labels" if "labels" in data and "names" not in data else "names")
    if "classes" in data and data.integer("classes") > (count := len(read_names(names))):
        data.warn(f"classes={data.integer('classes')}, but {names} has {count} names", "classes")
    return names
