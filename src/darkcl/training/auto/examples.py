"""The pictures that a run learns from and is scored on: checked, split, and summed up."""

import hashlib
import time
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from darkcl.datasets.dataset import UNSPLIT, Dataset, Sample, Split
from darkcl.errors import DarkclWarning, FormatError
from darkcl.evaluation.checking import Findings, check_dataset
from darkcl.evaluation.coco_metrics import MOST_DETECTIONS
from darkcl.formats.labels import Labels
from darkcl.ranks.group import ProcessGroup
from darkcl.training.dataset import Pictures, require_no_errors
from darkcl.vision.images import read_image

_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 2000
_PICTURES_MEASURED = 16

Classes = Mapping[Sample, list[int]]  # The class of each box, or of the whole picture.


@dataclass(frozen=True)
class Examples:
    dataset: Dataset
    names: list[str]
    train: Pictures
    valid_split: Split
    valid: list[Sample]  # In an order whose every beginning is a fair sample.
    is_held_out: bool  # Whether `valid` was taken from the training pictures.
    picture_size: tuple[float, float]  # The median width and height.
    seconds_to_read: float  # One picture.
    max_detections: int  # Enough to find every box of a validation picture.

    def checksum(self) -> str:
        """Of the names and labels. It stays the same if the data set moves."""
        total = hashlib.sha256(ascii([self.names, [each.picture.name for each in self.valid]]).encode())
        for sample, class_id in self.train.classes.items():
            total.update(ascii((sample.picture.name, class_id)).encode())
        for sample, labels in self.train.boxes.items():
            total.update(ascii(sample.picture.name).encode() + labels.class_id.tobytes() + labels.boxes.tobytes())
        return total.hexdigest()[:16]


def read_examples(
    dataset: Dataset, exif: bool, on_progress: Callable[[int, int], None], process_group: ProcessGroup
) -> Examples:
    """Any error in them stops the run before it starts. A test split is left alone, so that it stays a fair test."""
    first = next(key for key in ("train", UNSPLIT, *dataset.splits) if key in dataset.splits)
    dataset = replace(dataset, splits={key: each for key, each in dataset.splits.items() if key in (first, "valid")})
    started = time.monotonic()
    findings = check_dataset(dataset, None, on_progress, process_group)
    seconds_to_read = (time.monotonic() - started) / max(1, sum(each.pictures for each in findings.lists.values()))
    require_no_errors(findings, f"`darkcl check {shown_origin(dataset)}`", _warn)
    names = _names(dataset, findings)
    dataset.names = dataset.names or names

    train_split, valid_split = dataset.splits[first], dataset.splits.get("valid", dataset.splits[first])
    pictures = _labelled(train_split, dataset, findings)
    if len(set(pictures.classes.values())) == 1:
        only = names[next(iter(pictures.classes.values()))]
        raise FormatError(f"every picture of {train_split.origin} has the class {only!r}, and a classifier needs two")
    is_held_out = valid_split is train_split
    classes = _classes_of(pictures if is_held_out else _labelled(valid_split, dataset, findings))
    if is_held_out:
        valid = hold_out(classes, dataset)
        kept = set(valid)
        pictures = Pictures(
            {sample: labels for sample, labels in pictures.boxes.items() if sample not in kept},
            {sample: class_id for sample, class_id in pictures.classes.items() if sample not in kept},
        )
    else:
        valid = _interleaved(_by_rarest_class(classes))
    samples = [*pictures.boxes, *pictures.classes]
    sizes = [read_image(each.picture, 3, exif).size for each in samples[:: 1 + len(samples) // _PICTURES_MEASURED]]
    width, height = np.median(sizes, axis=0).tolist()
    most = max(MOST_DETECTIONS, *(len(classes[sample]) for sample in valid))
    return Examples(dataset, names, pictures, valid_split, valid, is_held_out, (width, height), seconds_to_read, most)


def hold_out(classes: Classes, dataset: Dataset) -> list[Sample]:
    """A fifth of the pictures, and of each class's. Every class keeps a picture to train on."""
    share = min(_HELD_OUT_SHARE, _MOST_HELD_OUT / len(classes))
    groups = _by_rarest_class(classes)
    held = _interleaved([own[: max(1, round(share * len(own)))] for own in groups if len(own) > 1])
    if not any(classes[sample] for sample in held):
        raise FormatError(
            f"{shown_origin(dataset)} has too few labelled pictures: a class needs two, so that one can be held out to "
            "score the model on"
        )
    return held


def _by_rarest_class(classes: Classes) -> list[list[Sample]]:
    """Each group is shuffled by a hash of its files' names, so that adding pictures moves few others."""
    counts = Counter(class_id for own in classes.values() for class_id in set(own))
    groups = defaultdict(list)
    for sample in sorted(classes, key=lambda each: hashlib.sha256(ascii(each.picture.name).encode()).digest()):
        groups[min(classes[sample], key=lambda each: (counts[each], each), default=-1)].append(sample)
    return [groups[class_id] for class_id in sorted(groups, reverse=True)]


def _interleaved(groups: Sequence[Sequence[Sample]]) -> list[Sample]:
    """One of each group comes first, and the rest in proportion."""
    places = {sample: index / len(own) for own in groups for index, sample in enumerate(own)}
    return sorted(places, key=places.__getitem__)


def _classes_of(pictures: Pictures) -> Classes:
    of_boxes = {sample: labels.class_id.tolist() for sample, labels in pictures.boxes.items()}
    return of_boxes | {sample: [class_id] for sample, class_id in pictures.classes.items()}


def _labelled(split: Split, dataset: Dataset, findings: Findings) -> Pictures:
    assert dataset.names
    if not split.samples:
        raise FormatError(f"{split.origin} has no pictures")
    if dataset.is_classifier:
        return Pictures({}, split.classes(split.samples, dataset.names, findings.report))
    annotations = split.annotations(split.samples, len(dataset.names), findings.report)
    boxes: dict[Sample, Labels] = {sample: each.boxes for sample, each in annotations.items()}
    return Pictures(boxes, {})


def _names(dataset: Dataset, findings: Findings) -> list[str]:
    if dataset.is_classifier and len(findings.names) < 2:
        raise FormatError(
            f"{shown_origin(dataset)} has no boxes, and a classifier needs a folder for each of two or more classes"
        )
    if findings.names:  # The run's names file has a line of UTF-8 for each class, and no blank ones.
        lines = (" ".join(name.splitlines()).strip().encode(errors="replace").decode() for name in findings.names)
        return [line or str(class_id) for class_id, line in enumerate(lines)]
    _warn(f"{shown_origin(dataset)} does not name its classes, so they are numbered; put the names in a classes.txt")
    highest = max(class_id for each in findings.lists.values() for class_id in (0, *each.per_class))
    return [str(class_id) for class_id in range(highest + 1)]


def _warn(message: str) -> None:
    warnings.warn(message, DarkclWarning, stacklevel=3)


def shown_origin(dataset: Dataset) -> Path:
    return dataset.unpacked[1] if dataset.unpacked else dataset.origin
