"""A data set, whatever its format: class names, and splits that hold pictures and their boxes."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

from darkcl.errors import FormatError
from darkcl.formats.files import StrPath
from darkcl.formats.labels import NO_LABELS, Labels, PathClasses, Problem
from darkcl.formats.options import Options

T = TypeVar("T")
Report = Callable[[Problem], None]

UNSPLIT = "all"  # The name of the only split of a data set that is not divided.

_SPLITS = {"train": "train|training", "valid": "val|valid|validation", "test": "test|testing"}


@dataclass(frozen=True, slots=True)
class Sample:
    """A picture, and the file or folder that lists it."""

    picture: Path
    list_file: Path
    line: int = 0

    @property
    def where(self) -> str:
        return f"{self.list_file}, line {self.line}" if self.line else str(self.list_file)


class Annotation(NamedTuple):
    """One picture's ground truth. Difficult and crowd boxes count neither for nor against a detector."""

    boxes: Labels = NO_LABELS
    difficult: Labels = NO_LABELS
    crowds: Labels = NO_LABELS


@dataclass
class Split:
    """The training, validation or test pictures. Each format has a subclass that knows where their labels are."""

    origin: Path  # The file or folder that lists the pictures.
    samples: list[Sample]
    problems: list[Problem] = field(default_factory=list)  # Those found while listing them.

    def usable(self, report: Report) -> list[Sample]:
        """The samples whose picture exists."""
        for problem in self.problems:
            report(problem)
        return present(self.samples, report)

    def annotations(self, samples: Sequence[Sample], classes: int, report: Report) -> dict[Sample, Annotation]:
        """Each sample's valid boxes. Class ids are below `classes`, and index the data set's names if it has any."""
        raise FormatError(f"{self.origin} has a folder for each class and no boxes, so it suits only a classifier")

    def classes(self, samples: Sequence[Sample], names: Sequence[str], report: Report) -> dict[Sample, int]:
        """Each sample's class, for a classifier."""
        return dict(classed(samples, names, report))

    def paths(self) -> Iterator[StrPath]:
        """Every file that belongs to it, so that no output replaces one."""
        yield self.origin
        for sample in self.samples:
            yield from (sample.picture, sample.list_file)


@dataclass
class Dataset:
    origin: Path
    splits: dict[str, Split]  # By "train", "valid" and "test", or else UNSPLIT.
    names: list[str] | None = None
    is_classifier: bool = False
    has_class_ids: bool = True  # False if the format gives classes only by name. The names are then sorted.
    problems: list[Problem] = field(default_factory=list)  # Those that belong to no split.
    data: Options | None = None  # Darknet's .data file, if there is one.
    unpacked: tuple[Path, Path] | None = None  # The temporary folder that it is in, and the zip that it came from.

    @property
    def validation(self) -> Split:
        """The split to score a model on."""
        return next(iter(validation_only(self.splits).values()))

    def reporting(self, report: Report) -> Report:
        return lambda problem: report(self.shown(problem))

    def shown(self, problem: Problem) -> Problem:
        """The problem, with its files named by their place in the zip."""
        if self.unpacked is None:
            return problem
        folder, archive = map(str, self.unpacked)
        return replace(
            problem, where=problem.where.replace(folder, archive), what=problem.what.replace(folder, archive)
        )


def validation_only(splits: Mapping[str, T]) -> dict[str, T]:
    """The validation split, or else the test split, or else the first."""
    key = next(key for key in ("valid", "test", *splits) if key in splits)
    return {key: splits[key]}


def split_named(word: str) -> str | None:
    """The split that a folder's name or a key stands for, as "valid" for "Validation" or "val2017"."""
    return next((key for key, words in _SPLITS.items() if re.fullmatch(rf"({words})(\d{{4}})?", word.lower())), None)


def in_split_order(splits: Mapping[str, T]) -> dict[str, T]:
    return {key: splits[key] for key in (*_SPLITS, UNSPLIT) if key in splits}


def present(samples: Sequence[Sample], report: Report) -> list[Sample]:
    """The samples whose picture exists. If none does, one error is raised for the whole list."""
    exists = [os.path.exists(sample.picture) for sample in samples]  # noqa: PTH110 (this one never raises)
    if len(samples) > 1 and not any(exists):
        first = samples[0]
        raise FormatError(
            f"{first.where}: there is no {first.picture}, nor any other of the list's {len(samples)} pictures, "
            f"from {Path.cwd()} or from the list's folder"
        )
    for sample, found in zip(samples, exists, strict=True):
        if not found:
            report(Problem(sample.where, f"the picture {sample.picture} is missing"))
    return [sample for sample, found in zip(samples, exists, strict=True) if found]


def classed(samples: Sequence[Sample], labels: Sequence[str], report: Report) -> Iterator[tuple[Sample, int]]:
    """Each picture whose path tells its class, with that class."""
    classes = PathClasses(labels)
    for sample in samples:
        try:
            yield sample, classes.of(sample.picture)
        except FormatError as error:
            report(Problem(sample.where, str(error)))
