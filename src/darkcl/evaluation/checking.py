"""Read a whole data set, and find everything that is wrong with it."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from darkcl.datasets.darknet import LISTS, listed_in, names_key
from darkcl.datasets.dataset import UNSPLIT, Dataset, Sample, Split, present
from darkcl.datasets.label_files import LabelFileSplit
from darkcl.datasets.opening import data_file_of, open_dataset
from darkcl.errors import FormatError, ImageError
from darkcl.formats.data import read_data, read_names
from darkcl.formats.files import StrPath
from darkcl.formats.labels import Problem, label_path
from darkcl.formats.options import Options
from darkcl.model import Model
from darkcl.ranks.group import SINGLE_PROCESS, ProcessGroup
from darkcl.threads import map_ahead
from darkcl.vision.images import hidden_damage, is_rotated, to_pixels

MOST_CLASSES = 1 << 20

_DECODED_AHEAD = 8
_CHECKED_AT_ONCE = 128


class _List(NamedTuple):
    split: Split
    name: str  # In messages.
    where: str


@dataclass
class ListSummary:
    pictures: int = 0
    backgrounds: int = 0  # Pictures with no box.
    per_class: Counter[int] = field(default_factory=Counter)  # Boxes or, for a classifier, pictures.


@dataclass
class Findings:
    is_classifier: bool
    classes: int = 0
    names: list[str] = field(default_factory=list)
    lists: dict[str, ListSummary] = field(default_factory=dict)
    rotated: int = 0
    shown: Callable[[Problem], Problem] = lambda problem: problem
    _problems: dict[Problem, None] = field(default_factory=dict)

    @property
    def problems(self) -> list[Problem]:
        return list(self._problems)

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self._problems if not problem.is_warning]

    def report(self, problem: Problem) -> None:
        self._problems[self.shown(problem)] = None

    @contextmanager
    def catching(self, where: str) -> Iterator[None]:
        """Record a FormatError as a problem at `where`, and let the check go on."""
        try:
            yield
        except FormatError as error:
            self.report(Problem(where, str(error).removeprefix(f"{where}: ")))


def check(
    data: Options,
    model: Model | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> Findings:
    """Without a model, a `.data` file that has `labels=` is taken for a classifier's.

    Ranks share the decoding of the pictures, and only rank 0 learns what is wrong with those.
    """
    findings = Findings(is_classifier=model.task in ("classify", None) if model else "labels" in data)
    _check_counts(data, model, findings)
    if not any(key in data for key in LISTS):
        raise data.error("this file has no train= or valid= list to check")
    lists = {}
    for key in filter(data.__contains__, LISTS):
        with findings.catching(data.where(key)):
            lists[key] = _List(replace(listed_in(data, key), has_difficult=False), f"{key}=", data.where(key))
    _check_lists(lists, findings, on_progress, process_group)
    return findings


def check_path(
    path: StrPath, model: Model | None = None, on_progress: Callable[[int, int], None] = lambda done, total: None
) -> Findings:
    """Check a data set of any format."""
    if data := data_file_of(path):
        return check(read_data(data), model, on_progress)
    with open_dataset(path, is_classifier=model.task in ("classify", None) if model else None) as dataset:
        return check_dataset(dataset, model, on_progress)


def check_dataset(
    dataset: Dataset,
    model: Model | None = None,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
    process_group: ProcessGroup = SINGLE_PROCESS,
) -> Findings:
    names, where = dataset.names or [], str(dataset.origin)
    classes = len(names) or (model.classes if model else MOST_CLASSES)
    findings = Findings(dataset.is_classifier, classes, names, shown=dataset.shown)
    for problem in dataset.problems:
        findings.report(problem)
    if model and model.classes != classes:
        told = f"{model.origin} has {model.classes}, the data set has {classes}"
        findings.report(Problem(where, f"the numbers of classes disagree: {told}"))
    _check_names(where, findings)
    _check_letter_case(where, findings)
    lists = {
        key: _List(split, "the data set" if key == UNSPLIT else f"the {key} split", str(split.origin))
        for key, split in dataset.splits.items()
    }
    _check_lists(lists, findings, on_progress, process_group)
    return findings


def _check_counts(data: Options, model: Model | None, findings: Findings) -> None:
    """Compare the numbers of classes. The cfg's is used, else the `.data` file's, else that of the names."""
    counts: list[tuple[int, str]] = []
    if model:
        # A cfg's detection layers each state their own number of classes.
        per_head = [head.coding.classes for head in model.lower(model.input_shape).heads]
        counts += [(classes, model.origin) for classes in per_head or [model.classes]]
    if "classes" in data:
        with findings.catching(data.where("classes")):
            counts.append((data.integer("classes", most=MOST_CLASSES), "classes="))
    key = names_key(data, findings.is_classifier)
    with findings.catching(data.where(key)):
        findings.names = read_names(data.path(key))
        # Darknet's own ImageNet lists name more classes than its classifiers have.
        if not (findings.is_classifier and counts and len(findings.names) > counts[0][0]):
            counts.append((len(findings.names), str(data.path(key))))
    findings.classes = counts[0][0] if counts else MOST_CLASSES
    findings.names = findings.names[: findings.classes]
    if len({count for count, _ in counts}) > 1:
        told = ", ".join(f"{origin} has {count}" for count, origin in dict.fromkeys(counts))
        findings.report(Problem(data.where("classes"), f"the numbers of classes disagree: {told}"))
    _check_names(data.where(key), findings)


def _check_names(where: str, findings: Findings) -> None:
    for name, count in Counter(findings.names).items():
        if count > 1:
            findings.report(Problem(where, f"{count} classes are named {name!r}", is_warning=True))


def _check_letter_case(where: str, findings: Findings) -> None:
    """Where labels are typed by name, "Dog" beside "dog" is likely a slip. "A" beside "a" is not."""
    spellings: dict[str, str] = {}
    for name in findings.names:
        if len(name) > 1 and (first := spellings.setdefault(name.casefold(), name)) != name:
            what = f"{first!r} and {name!r} differ only in letter case, and are taken as two classes"
            findings.report(Problem(where, what, is_warning=True))


def _check_lists(
    lists: dict[str, _List], findings: Findings, on_progress: Callable[[int, int], None], process_group: ProcessGroup
) -> None:
    missing: set[str] = set()

    def report_once(problem: Problem) -> None:
        if problem.what not in missing:
            missing.add(problem.what)
            findings.report(problem)

    usable: dict[str, list[Sample]] = {}
    for key, each in lists.items():
        for problem in each.split.problems:
            findings.report(problem)
        with findings.catching(each.where):
            usable[key] = present(each.split.samples, report_once)
    # A picture that is listed more than once is examined and reported only at its first line.
    first = _first_mentions(lists, usable, findings)
    unique = list(dict.fromkeys(first.values()))
    _check_pictures(unique, findings, on_progress, process_group)
    has_label_files = all(isinstance(each.split, LabelFileSplit) for each in lists.values())
    for key, samples in usable.items():
        with findings.catching(lists[key].where):
            findings.lists[key] = summary = ListSummary(len(samples))
            own = [first[sample] for sample in samples] if has_label_files else samples
            _count_classes(lists[key].split, own, summary, findings)
    if has_label_files and not findings.is_classifier:
        _check_shared_labels(unique, findings)
    _check_coverage(lists, findings)


def _first_mentions(
    lists: dict[str, _List], usable: dict[str, list[Sample]], findings: Findings
) -> dict[Sample, Sample]:
    by_file: dict[str, tuple[str, Sample]] = {}
    first: dict[Sample, Sample] = {}
    keys: dict[tuple[str, ...], str] = {}
    for key, samples in usable.items():
        sources = tuple(map(os.path.realpath, dict.fromkeys(each.list_file for each in lists[key].split.samples)))
        if is_copy := (owner := keys.setdefault(sources, key)) != key and bool(sources):
            what = f"{lists[key].name} and {lists[owner].name} are one list, so every picture is in both"
            findings.report(Problem(lists[key].where, what, is_warning=True))
        for sample in samples:
            owner, earlier = by_file.setdefault(os.path.realpath(sample.picture), (key, sample))
            first[sample] = earlier
            if earlier is not sample and not is_copy:
                how = "listed twice" if owner == key else "in both lists"
                findings.report(Problem(sample.where, f"{sample.picture} is {how}: see {earlier.where}", True))
    return first


def _check_pictures(
    samples: Sequence[Sample], findings: Findings, on_progress: Callable[[int, int], None], process_group: ProcessGroup
) -> None:
    def examine_all(own: Sequence[Sample]) -> Iterator[tuple[list[Problem], bool]]:
        return map_ahead(_examine, own, _DECODED_AHEAD)

    process_group.require_same("the number of pictures", len(samples))
    for done, (problems, rotated) in enumerate(process_group.scatter_map(samples, examine_all, _CHECKED_AT_ONCE), 1):
        findings.rotated += rotated
        for problem in problems:
            findings.report(problem)
        on_progress(done, len(samples))


def _examine(sample: Sample) -> tuple[list[Problem], bool]:
    """What is wrong with a picture, and whether its EXIF tag rotates it."""
    try:
        to_pixels(sample.picture, exif=False)
        damage, rotated = hidden_damage(sample.picture), is_rotated(sample.picture)
    except ImageError as error:
        return [Problem(sample.where, str(error))], False
    warnings = [f"is damaged, so part of it may be wrong: {damage}"] if damage else []
    warnings += ["is rotated by its EXIF tag, and is read upright unless -no_exif is given"] * rotated
    return [Problem(sample.where, f"{sample.picture} {what}", is_warning=True) for what in warnings], rotated


def _count_classes(split: Split, samples: Sequence[Sample], summary: ListSummary, findings: Findings) -> None:
    if not findings.is_classifier:
        annotations = split.annotations(samples, findings.classes, findings.report)
        for sample in samples:
            summary.per_class.update(annotations[sample].boxes.class_id.tolist())
            summary.backgrounds += not annotations[sample].boxes
    elif findings.names:
        classes = split.classes(samples, findings.names, findings.report)
        summary.per_class.update(classes[sample] for sample in samples if sample in classes)


def _check_shared_labels(samples: Sequence[Sample], findings: Findings) -> None:
    owners: dict[Path, Sample] = {}
    for sample in samples:
        if (owner := owners.setdefault(path := label_path(sample.picture), sample)) is not sample:
            what = f"{sample.picture} shares the label file {path} with {owner.picture}"
            findings.report(Problem(sample.where, what, is_warning=True))


def _check_coverage(lists: dict[str, _List], findings: Findings) -> None:
    """A class with no example cannot be learned, and counts as 0 in the mAP."""
    for key, summary in findings.lists.items():
        absent = [name for class_id, name in enumerate(findings.names) if not summary.per_class[class_id]]
        if absent and summary.per_class:
            some = ", ".join(absent[:5]) + ", ..." * (len(absent) > 5)
            what = f"{lists[key].name} has no example of {len(absent)} of the {len(findings.names)} classes: {some}"
            findings.report(Problem(lists[key].where, what, is_warning=True))
        elif summary.pictures and not summary.per_class and not findings.errors:
            lacks = "boxes: every label file is empty"
            lacks = "classes: a classifier needs a folder for each" if findings.is_classifier else lacks
            findings.report(Problem(lists[key].where, f"{lists[key].name} has no {lacks}"))
