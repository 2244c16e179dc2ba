"""Pictures that each have a YOLO label file, as Darknet and Ultralytics keep them."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from darkcl.datasets.dataset import Annotation, Report, Sample, Split
from darkcl.datasets.tree import Tree, children, folded, parts_of
from darkcl.errors import FormatError
from darkcl.formats.data import read_list_lines, read_names
from darkcl.formats.files import StrPath
from darkcl.formats.labels import NO_LABELS, Labels, Problem, label_path, label_places, read_labels

# Label Studio and labelImg write the first, and Roboflow the second.
_NAMES_FILES = ("classes.txt", "_darknet.labels")


@dataclass
class LabelFileSplit(Split):
    """Polygons become boxes. A picture without a label file has no objects, since tools write none for it."""

    keypoint_numbers: int = 0  # After each box.

    def annotations(self, samples: Sequence[Sample], classes: int, report: Report) -> dict[Sample, Annotation]:
        tree = Tree(self.origin)
        paths = {sample: find_label_file(sample.picture, tree) for sample in samples}
        if len(samples) > 1 and not any(paths.values()):
            raise _no_label_files(samples[0])
        if bare := [sample for sample, path in paths.items() if path is None]:
            more = f" and {len(bare) - 1} more have" if len(bare) > 1 else " has"
            report(Problem(bare[0].where, f"{bare[0].picture}{more} no label file, and so no objects", is_warning=True))
        return {
            sample: Annotation(_read(sample, path, classes, report, True, self.keypoint_numbers) if path else NO_LABELS)
            for sample, path in paths.items()
        }

    def paths(self) -> Iterator[StrPath]:
        yield from super().paths()
        yield from (label_path(sample.picture) for sample in self.samples)


def find_label_file(picture: Path, tree: Tree) -> Path | None:
    """In any letter case."""
    usual = label_path(picture)
    return usual if os.path.exists(usual) else tree.find("", label_places(picture))  # noqa: PTH110


def listed_from(path: Path, tree: Tree, bases: Sequence[Path]) -> list[Sample]:
    """The pictures of a list file. One that is not found is given a path beside the list, where it is missing too."""
    return [
        Sample(tree.find_moved(name, bases) or path.parent.joinpath(*_plain_parts(name)), path, line)
        for line, name in read_list_lines(path)
    ]


def _plain_parts(name: str) -> list[str]:
    return [part.replace(":", "") for part in parts_of(name) if part != ".."]


def names_near(folders: Iterable[Path]) -> list[str] | None:
    """The class names in the first of the folders that has a file of them."""
    for folder in filter(os.path.isdir, dict.fromkeys(folders)):
        files = children(folder)[1]
        found = [path for path in files if folded(path.name) in _NAMES_FILES]
        found = found or [path for path in files if path.suffix.lower() == ".names"]
        if len(found) == 1:
            return read_names(found[0]) or None
    return None


def labels_of(sample: Sample, classes: int, report: Report) -> Labels:
    """A picture's valid boxes, by Darknet's rules. Without a label file it has none."""
    path = label_path(sample.picture)
    if not os.path.exists(path):  # noqa: PTH110 (this one never raises)
        report(Problem(sample.where, f"the label file {path} is missing; a picture with no objects needs an empty one"))
        return NO_LABELS
    return _read(sample, path, classes, report)


def boxed(
    samples: Sequence[Sample], classes: int, report: Report, on_progress: Callable[[int], None] = lambda done: None
) -> dict[Sample, Labels]:
    """Each sample's boxes, by Darknet's rules. No picture is opened, so bad labels are found quickly."""
    if len(samples) > 1 and not any(os.path.exists(label_path(sample.picture)) for sample in samples):  # noqa: PTH110
        raise _no_label_files(samples[0])
    truth = {}
    for done, sample in enumerate(samples, 1):
        truth[sample] = labels_of(sample, classes, report)
        on_progress(done)
    return truth


def _read(
    sample: Sample, path: Path, classes: int, report: Report, is_export: bool = False, keypoint_numbers: int = 0
) -> Labels:
    try:
        labels, problems = read_labels(path, classes, is_export, keypoint_numbers)
    except FormatError as error:
        labels, problems = NO_LABELS, [Problem(sample.where, str(error))]
    for problem in problems:
        report(problem)
    return labels


def _no_label_files(first: Sample) -> FormatError:
    return FormatError(
        f"no picture of {first.list_file} has a label file, such as {label_path(first.picture)}; "
        "they belong beside the pictures or in a `labels` folder"
    )
