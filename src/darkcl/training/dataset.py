"""A run's pictures and their labels, checked before it starts."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from darkcl.errors import FormatError
from darkcl.evaluation import checking, dataset
from darkcl.evaluation.dataset import Sample
from darkcl.formats.labels import Labels, label_path
from darkcl.formats.options import Options
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.ranks.team import Team

_MOST_PROBLEMS_SHOWN = 20


@dataclass(frozen=True)
class Pictures:
    """Each picture's boxes or, for a classifier, its class."""

    boxes: dict[Sample, Labels]
    classes: dict[Sample, int]

    def __len__(self) -> int:
        return len(self.boxes) + len(self.classes)


def checked_pictures(
    data: Options, model: DarknetModel, keys: list[str], on_progress: Callable[[int, int], None], team: Team
) -> tuple[list[str], list[Pictures]]:
    """The classes' names, and the pictures of these lists. Any error in them stops the run before it starts."""
    lists = [dataset.listed(data, key) for key in keys]
    findings = checking.check(data.without(set(checking.LISTS).difference(keys)), model, on_progress, team)
    command = f"`darkcl check {data.origin} {model.origin}`"
    if errors := findings.errors:
        count = f"{len(errors)} error{'s' * (len(errors) > 1)}"
        shown = "".join(f"\n  {each}" for each in errors[:_MOST_PROBLEMS_SHOWN])
        raise FormatError(f"the data set has {count}, so nothing was trained. {command} lists them all.{shown}")
    if warnings := findings.problems:
        data.warn(f"{warnings[0]}" + f" ({len(warnings) - 1} more; see {command})" * (len(warnings) > 1))
    if findings.is_classifier:
        return findings.names, [
            Pictures({}, dict(dataset.classed(each, findings.names, findings.report))) for each in lists
        ]
    return findings.names, [Pictures(dataset.boxed(each, findings.classes, findings.report), {}) for each in lists]


def files_named_by(data: Options) -> Iterator[Path]:
    """Its lists, pictures, labels and names, whether this run uses them or not."""
    lists = (*checking.LISTS, "difficult")
    for key in filter(data.__contains__, (*lists, "names", "labels", "leaves")):
        with suppress(FormatError):  # If the run needs this file, checking it reports the fault.
            yield data.path(key)
            for sample in dataset.listed(data, key) if key in lists else ():
                yield from (sample.picture, label_path(sample.picture))
