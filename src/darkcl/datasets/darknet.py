"""Darknet's `.data` file, with its lists of pictures."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from darkcl.datasets.dataset import UNSPLIT, Annotation, Dataset, Report, Sample, validation_only
from darkcl.datasets.label_files import LabelFileSplit, boxed, labels_of, listed_from, names_near
from darkcl.datasets.tree import Tree
from darkcl.errors import FormatError
from darkcl.formats.data import read_data, read_list, read_names
from darkcl.formats.files import StrPath
from darkcl.formats.labels import NO_LABELS, Labels, label_path
from darkcl.formats.options import Options
from darkcl.formats.text import excerpt

LISTS = ("train", "valid", "test")

_FILE_KEYS = (*LISTS, "names", "labels", "difficult", "map", "leaves")


@dataclass(kw_only=True)
class DarknetSplit(LabelFileSplit):
    """Its labels are read as `detector train` reads them: a polygon or a missing file is an error."""

    data: Options
    has_difficult: bool
    tree: Tree | None = None

    def annotations(self, samples: Sequence[Sample], classes: int, report: Report) -> dict[Sample, Annotation]:
        truth = boxed(samples, classes, report)
        excused = difficult(self.data, self.samples, classes, report, self.tree) if self.has_difficult else {}
        return {sample: Annotation(boxes, excused.get(sample, NO_LABELS)) for sample, boxes in truth.items()}

    def paths(self) -> Iterator[StrPath]:
        yield from super().paths()
        yield from data_paths(self.data)
        for twin in listed(self.data, "difficult", self.tree) if self.has_difficult else ():
            yield from (twin.picture, label_path(twin.picture))


def read(path: Path, tree: Tree, for_scoring: bool, is_classifier: bool | None) -> Dataset:
    data = read_data(path)
    is_classifier = "labels" in data if is_classifier is None else is_classifier
    if not (keys := {key: key for key in LISTS if key in data}):
        raise data.error("this file has no train= or valid= list")
    splits = {key: listed_in(data, key, tree) for key in (validation_only(keys) if for_scoring else keys)}
    key = names_key(data, is_classifier)
    names = read_names(_path(data, key, tree)) if key in data else None
    return Dataset(path, dict(splits), names, is_classifier, data=data)


def read_picture_list(path: Path) -> Dataset:
    """A list of pictures that comes without a `.data` file."""
    if samples := [Sample(picture, path, line) for line, picture in read_list(path)]:
        return Dataset(path, {UNSPLIT: LabelFileSplit(path, samples)}, names_near([samples[0].picture.parent]))
    raise FormatError(f"{path} lists no pictures")


def listed_in(data: Options, key: str = "valid", tree: Tree | None = None) -> DarknetSplit:
    """One list of a `.data` file."""
    has_difficult = key == "valid" and "difficult" in data
    return DarknetSplit(
        _path(data, key, tree), listed(data, key, tree), data=data, has_difficult=has_difficult, tree=tree
    )


def listed(data: Options, key: str, tree: Tree | None = None) -> list[Sample]:
    """The pictures of `train=` or `valid=`."""
    path = _path(data, key, tree)
    if tree and tree.confined:
        samples = listed_from(path, tree, [path.parent, Path(data.origin).parent])
    else:
        samples = [Sample(picture, path, line) for line, picture in read_list(path)]
    if not samples:
        raise data.error(f"{path} lists no pictures", key)
    return samples


def _path(data: Options, key: str, tree: Tree | None) -> Path:
    """Darknet looks from the working folder first, which a zip's paths must not reach."""
    if not (tree and tree.confined):
        return data.path(key)
    if found := tree.find_moved(name := data.text(key), [Path(data.origin).parent]):
        return found
    raise data.error(f"the zip has no {excerpt(name)}", key)


def data_paths(data: Options) -> Iterator[StrPath]:
    """A `.data` file, and those of the files that it names which exist."""
    yield data.origin
    for key in _FILE_KEYS:
        with suppress(FormatError):
            yield data.path(key)


def difficult(
    data: Options, samples: Sequence[Sample], classes: int, report: Report, tree: Tree | None = None
) -> dict[Sample, Labels]:
    """The boxes that count neither for nor against a detector. `difficult=` runs parallel to the `valid=` list."""
    if "difficult" not in data:
        return {}
    twins = listed(data, "difficult", tree)
    if len(twins) != len(samples):
        raise data.error(f"difficult= lists {len(twins)} pictures, but valid= lists {len(samples)}", "difficult")
    # These pictures need not exist; only their label files do.
    twins = twins if tree and tree.confined else list(map(_found_by_label, twins))
    return {sample: labels_of(twin, classes, report) for sample, twin in zip(samples, twins, strict=True)}


def _found_by_label(sample: Sample) -> Sample:
    for base in (Path(), sample.list_file.parent):
        if os.path.exists(label_path(base / sample.picture)):  # noqa: PTH110
            return Sample(base / sample.picture, sample.list_file, sample.line)
    return sample


def names_key(data: Options, is_classifier: bool) -> str:
    """The key of the file that lists the classes. A classifier's `labels=` are what its pictures' paths hold."""
    return "labels" if is_classifier and ("labels" in data or "names" not in data) else "names"
