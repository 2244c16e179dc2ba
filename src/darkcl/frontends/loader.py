"""Open a model's files with the front end of their format, and name its classes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from darkcl import zoo
from darkcl.errors import FormatError, UsageError
from darkcl.formats.data import read_names
from darkcl.formats.text import StrPath, file_errors
from darkcl.frontends.darknet import Dialect as Dialect
from darkcl.model import Model

Names = StrPath | Sequence[str] | None


class ModelFiles(NamedTuple):
    model: StrPath
    weights: StrPath | None = None
    names: Names = None


def is_onnx(path: StrPath) -> bool:
    """PyTorch's files count too, so that the ONNX reader says what they are."""
    return Path(path).suffix.lower() in (".onnx", ".pt", ".pth")


def is_whole_model(word: str) -> bool:
    """Whether this one word stands for a model and its weights, as an ONNX file, a folder or a published name does."""
    return is_onnx(word) or zoo.is_name(word) or os.path.isdir(word)  # noqa: PTH112 (this one never raises)


def find_model_file(word: str) -> StrPath:
    """The file that holds the layers of a whole model. No weights are looked for or downloaded."""
    return find_files(word, weights=os.devnull, names=()).model


def find_files(model: StrPath, weights: StrPath | None = None, names: Names = None) -> ModelFiles:
    """`model` is a file, a folder or a published name. The last two supply the weights and names that are not given."""
    model, weights, names = zoo.resolved(model, weights, names)
    if not os.path.isdir(model):  # noqa: PTH112 (this one never raises)
        return ModelFiles(model, weights, names)
    folder = Path(model)
    if not (cfg := _only_file(folder, ".cfg")):
        if not (onnx := _only_file(folder, ".onnx")):
            raise FormatError(f"the folder {folder} holds no model: it has no .cfg file, and no .onnx file")
        return ModelFiles(onnx, weights, _only_file(folder, ".names") if names is None else names)
    if not (weights := weights or _only_file(folder, ".weights")):
        raise FormatError(f"the folder {folder} has {cfg.name}, but no .weights file")
    return ModelFiles(cfg, weights, _only_file(folder, ".names") if names is None else names)


def _only_file(folder: Path, suffix: str) -> Path | None:
    with file_errors("read the folder", folder):
        # Hidden files include the `._name` copies that macOS leaves in archives.
        found = sorted(p for p in folder.iterdir() if p.suffix.lower() == suffix and not p.name.startswith("."))
    if len(found) > 1:
        listed = ", ".join(path.name for path in found[:5]) + ", ..." * (len(found) > 5)
        raise FormatError(f"the folder {folder} has {len(found)} {suffix} files ({listed}), so name the one to use")
    return found[0] if found else None


def open_model(files: ModelFiles, dialect: Dialect = "alexeyab", layout: str | None = None) -> Model:
    """Only the front end that is needed is imported, so that the model starts sooner."""
    if not is_onnx(files.model):
        if layout is not None:
            raise UsageError(f"a layout describes an ONNX file, which {files.model} is not")
        from darkcl.frontends.darknet.cfg import read_cfg
        from darkcl.frontends.darknet.model import DarknetModel
        from darkcl.frontends.darknet.weights import WeightsFile

        sections = read_cfg(files.model)
        return DarknetModel(sections, None if files.weights is None else WeightsFile(files.weights), dialect)
    if files.weights is not None:
        raise UsageError(f"{files.model} holds its own weights, so it does not take {files.weights}")
    from darkcl.frontends.onnx.model import OnnxModel

    return OnnxModel(files.model, layout, None if files.names is None else len(_listed(files.names)))


def _listed(names: StrPath | Sequence[str]) -> list[str]:
    return read_names(names) if isinstance(names, str | os.PathLike) else [str(name) for name in names]


def class_names(model: Model, names: Names) -> Sequence[str]:
    """One name for each class. Without `names`, they are the model's own, or else the classes' numbers."""
    if names is None:
        return model.names or ClassNumbers(model.classes)
    is_file = isinstance(names, str | os.PathLike)
    labels = _listed(names)
    # A classifier may have spare names: Darknet's own ImageNet list has 21,842 for its nets of 1,000 classes.
    if len(labels) < model.classes or (len(labels) > model.classes and model.task not in ("classify", None)):
        given = names if is_file else "the list"
        raise FormatError(f"{given} has {len(labels)} names, but {model.origin} has {model.classes} classes")
    return labels[: model.classes]


class ClassNumbers(Sequence[str]):
    """The names "0", "1" and so on, made on demand: a network that is no classifier may have millions of outputs."""

    def __init__(self, count: int) -> None:
        self._range = range(count)

    def __len__(self) -> int:
        return len(self._range)

    def __getitem__(self, index: Any) -> Any:
        return [str(each) for each in self._range[index]] if isinstance(index, slice) else str(self._range[index])
