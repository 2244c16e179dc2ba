"""The pictures that a `.data` file lists, and their ground truth."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from darkcl.errors import FormatError
from darkcl.formats.data import read_list
from darkcl.formats.labels import NO_LABELS, Labels, PathClasses, Problem, label_path, read_labels
from darkcl.formats.options import Options

Report = Callable[[Problem], None]


@dataclass(frozen=True, slots=True)
class Sample:
    picture: Path
    list_file: Path
    line: int

    @property
    def where(self) -> str:
        return f"{self.list_file}, line {self.line}"


def listed(data: Options, key: str) -> list[Sample]:
    """The pictures of `train=` or `valid=`."""
    path = data.path(key)
    samples = [Sample(picture, path, line) for line, picture in read_list(path)]
    if not samples:
        raise data.error(f"{path} lists no pictures", key)
    return samples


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


def labels_of(sample: Sample, classes: int, report: Report) -> Labels:
    """A picture's valid boxes. Without a label file it has none, as in Darknet."""
    path = label_path(sample.picture)
    if not os.path.exists(path):  # noqa: PTH110
        report(Problem(sample.where, f"the label file {path} is missing; a picture with no objects needs an empty one"))
        return NO_LABELS
    try:
        labels, problems = read_labels(path, classes)
    except FormatError as error:
        labels, problems = NO_LABELS, [Problem(sample.where, str(error))]
    for problem in problems:
        report(problem)
    return labels


def boxed(
    samples: Sequence[Sample], classes: int, report: Report, on_progress: Callable[[int], None] = lambda done: None
) -> dict[Sample, Labels]:
    """Each sample's boxes. No picture is opened, so bad labels are found quickly."""
    if len(samples) > 1 and not any(os.path.exists(label_path(sample.picture)) for sample in samples):  # noqa: PTH110
        raise FormatError(
            f"no picture of {samples[0].list_file} has a label file, such as {label_path(samples[0].picture)}; "
            "they belong beside the pictures or in a `labels` folder"
        )
    truth = {}
    for done, sample in enumerate(samples, 1):
        truth[sample] = labels_of(sample, classes, report)
        on_progress(done)
    return truth


def difficult(data: Options, samples: Sequence[Sample], classes: int, report: Report) -> dict[Sample, Labels]:
    """The boxes that count neither for nor against a detector. `difficult=` runs parallel to the `valid=` list."""
    if "difficult" not in data:
        return {}
    twins = listed(data, "difficult")
    if len(twins) != len(samples):
        raise data.error(f"difficult= lists {len(twins)} pictures, but valid= lists {len(samples)}", "difficult")
    # These pictures need not exist; only their label files do.
    return {
        sample: labels_of(_found_by_label(twin), classes, report) for sample, twin in zip(samples, twins, strict=True)
    }


def _found_by_label(sample: Sample) -> Sample:
    for base in (Path(), sample.list_file.parent):
        if os.path.exists(label_path(base / sample.picture)):  # noqa: PTH110
            return Sample(base / sample.picture, sample.list_file, sample.line)
    return sample


def names_key(data: Options, is_classifier: bool) -> str:
    """The key of the file that lists the classes. A classifier's `labels=` are what its pictures' paths hold."""
    return "labels" if is_classifier and ("labels" in data or "names" not in data) else "names"


def classed(samples: Sequence[Sample], labels: Sequence[str], report: Report) -> Iterator[tuple[Sample, int]]:
    """Each picture whose path tells its class, with that class."""
    classes = PathClasses(labels)
    for sample in samples:
        try:
            yield sample, classes.of(sample.picture)
        except FormatError as error:
            report(Problem(sample.where, str(error)))
