"""Detections in the files that the COCO, Pascal VOC and ImageNet scorers read."""

import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from darkcl.datasets.dataset import Sample
from darkcl.errors import DarkclWarning
from darkcl.evaluation.validation import Validation
from darkcl.formats.files import StrPath, file_errors, refuse_overwriting, replacing
from darkcl.frontends.loader import Dialect
from darkcl.vision.results import Detections

Found = Iterable[tuple[Sample, Detections]]

# Each `eval=`, and how its files' names start.
STEMS = {"voc": "comp4_det_test_", "coco": "coco_results", "imagenet": "imagenet-detection"}

# The lowest score and the suppression that each fork writes these files with.
THRESHOLDS = {"alexeyab": (0.001, 0.6), "pjreddie": (0.005, 0.45)}

# COCO numbers its 80 classes from 1 to 90, with gaps.
COCO_CATEGORIES = [n for n in range(1, 91) if n not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]

_LEADING_DIGITS = re.compile(r"^([0-9]{1,18})(?![0-9])")
_DIGITS_AFTER_UNDERSCORE = re.compile(r"(?:^|_)([0-9]{1,18})(?![0-9])[^_]*$")
_MOST_PENDING_LINES = 100_000


def write_submission(
    run: Validation, kind: str, start: str, dialect: Dialect, other_inputs: Iterable[StrPath] = ()
) -> list[Path]:
    """Detect in a data set, and write the files of one kind in STEMS. `start` is their folder and name prefix."""
    paths = _paths(kind, start, run.net.names)
    found = run.detections(*THRESHOLDS[dialect])
    if not run.process_group.is_root:
        list(found)
        return []
    refuse_overwriting(paths, chain(other_inputs, run.dataset.paths()))
    with file_errors("make the folder", paths[0].parent):
        paths[0].parent.mkdir(parents=True, exist_ok=True)
    if kind == "coco":
        _write_coco(paths[0], found, image_ids(run.samples, dialect), len(run.net.names))
    elif kind == "imagenet":
        _write_imagenet(paths[0], found, run.dataset.samples)
    else:
        _write_voc(paths, found, run.samples)
    return paths


def _paths(kind: str, start: str, names: Sequence[str]) -> list[Path]:
    """What is written: one file or, for VOC, one for each class."""
    prefix = Path(f"{start}_")  # The extra character keeps the last folder, if `start` ends in one.
    folder, stem = prefix.parent, prefix.name[:-1]
    if kind != "voc":
        return [folder / (stem + (".json" if kind == "coco" else ".txt"))]
    paths: dict[str, Path] = {}
    for class_id, name in enumerate(names):
        # A class name may hold characters that a file name cannot, and two classes may share a name.
        own = stem + re.sub(r'[\x00-\x1f/\\:*?"<>|]', "_", name[:60])
        while own.casefold() in paths:
            own += f"_{class_id}"
        paths[own.casefold()] = folder / f"{own}.txt"
    return list(paths.values())


def image_ids(samples: Sequence[Sample], dialect: Dialect) -> dict[Path, int | str]:
    """COCO's id of each picture: the number that the dialect reads in its name, else the other's, else the name."""
    pictures = list(dict.fromkeys(sample.picture for sample in samples))
    rules = [_LEADING_DIGITS, _DIGITS_AFTER_UNDERSCORE]
    for rule in reversed(rules) if dialect == "pjreddie" else rules:
        numbers = {picture: int(match[1]) for picture in pictures if (match := rule.search(picture.stem))}
        if len(set(numbers.values())) == len(pictures):
            return dict(numbers)
    message = "the pictures' names do not each hold a number of their own, so image_id is the name"
    warnings.warn(message, DarkclWarning, stacklevel=2)
    return dict(_distinct_names(pictures))


def _distinct_names(pictures: Sequence[Path]) -> dict[Path, str]:
    stems_differ = len({picture.stem for picture in pictures}) == len(set(pictures))
    return {picture: picture.stem if stems_differ else picture.as_posix() for picture in pictures}


def _write_coco(path: Path, found: Found, ids: dict[Path, int | str], classes: int) -> None:
    categories = COCO_CATEGORIES if classes == len(COCO_CATEGORIES) else range(1, classes + 1)
    with replacing(path) as file:
        file.write(b"[")
        separator = "\n"
        for sample, detections in found:
            image_id = json.dumps(ids[sample.picture])
            for class_id, score, (left, top, right, bottom) in _clipped(detections):
                file.write(
                    f'{separator}{{"image_id":{image_id}, "category_id":{categories[class_id]}, '
                    f'"bbox":[{left:f}, {top:f}, {right - left:f}, {bottom - top:f}], "score":{score:f}}}'.encode()
                )
                separator = ",\n"
        file.write(b"\n]\n")


def _write_imagenet(path: Path, found: Found, samples: Sequence[Sample]) -> None:
    """Pictures count from 1 in the list's order, and so do classes."""
    numbers = {sample: number for number, sample in enumerate(samples, 1)}
    with replacing(path) as file:
        for sample, detections in found:
            for class_id, score, corners in _clipped(detections):
                file.write(_row(f"{numbers[sample]} {class_id + 1}", score, corners))


def _write_voc(paths: Sequence[Path], found: Found, samples: Sequence[Sample]) -> None:
    """A file for each class, of rows in pixels that count from 1."""
    folder, ids = paths[0].parent, _distinct_names([sample.picture for sample in samples])
    # There may be more classes than a process can hold files open, so rows wait in memory for a while.
    pending: dict[str, list[bytes]] = defaultdict(list, {path.name: [] for path in paths})
    with file_errors("write the results in", folder), TemporaryDirectory(prefix=".darkcl-", dir=folder) as unfinished:
        for sample, detections in found:
            for class_id, score, corners in _clipped(detections, origin=1):
                pending[paths[class_id].name].append(_row(ids[sample.picture], score, corners))
            if sum(map(len, pending.values())) > _MOST_PENDING_LINES:
                _flush(pending, Path(unfinished))
        _flush(pending, Path(unfinished))
        for path in paths:
            Path(unfinished, path.name).replace(path)


def _flush(pending: dict[str, list[bytes]], folder: Path) -> None:
    for name, rows in pending.items():
        with (folder / name).open("ab") as file:
            file.writelines(rows)
    pending.clear()


def _clipped(found: Detections, origin: int = 0) -> Iterator[tuple[int, float, list[float]]]:
    corners = (np.nan_to_num(found.xyxy) + origin).clip(origin, found.image_size * 2)
    return zip(found.class_id.tolist(), found.confidence.tolist(), corners.tolist(), strict=True)


def _row(start: str, score: float, corners: list[float]) -> bytes:
    return "{} {:f} {:f} {:f} {:f} {:f}\n".format(start, score, *corners).encode(errors="surrogateescape")
