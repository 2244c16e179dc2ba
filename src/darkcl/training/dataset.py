"""A run's pictures and their labels, checked before it starts."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from darkcl.datasets.darknet import LISTS, data_paths, listed, listed_in
from darkcl.datasets.dataset import Sample, classed
from darkcl.datasets.label_files import boxed
from darkcl.errors import FormatError
from darkcl.evaluation import checking
from darkcl.formats.files import StrPath
from darkcl.formats.labels import Labels
from darkcl.formats.options import Options
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.ranks.group import ProcessGroup

_MOST_PROBLEMS_SHOWN = 20


@dataclass(frozen=True)
class Pictures:
    """Each picture's boxes or, for a classifier, its class."""

    boxes: dict[Sample, Labels]
    classes: dict[Sample, int]

    def __len__(self) -> int:
        return len(self.boxes) + len(self.classes)


def checked_pictures(
    data: Options,
    model: DarknetModel,
    keys: list[str],
    on_progress: Callable[[int, int], None],
    process_group: ProcessGroup,
) -> tuple[list[str], list[Pictures]]:
    """The classes' names, and the pictures of these lists. Any error in them stops the run before it starts."""
    lists = [listed(data, key) for key in keys]
    findings = checking.check(data.without(set(LISTS).difference(keys)), model, on_progress, process_group)
    require_no_errors(findings, f"`darkcl check {data.origin} {model.origin}`", data.warn)
    if findings.is_classifier:
        return findings.names, [Pictures({}, dict(classed(each, findings.names, findings.report))) for each in lists]
    return findings.names, [Pictures(boxed(each, findings.classes, findings.report), {}) for each in lists]


def require_no_errors(findings: checking.Findings, command: str, warn: Callable[[str], None]) -> None:
    """`command` is the one that lists every problem."""
    if errors := findings.errors:
        count = f"{len(errors)} error{'s' * (len(errors) > 1)}"
        shown = "".join(f"\n  {each}" for each in errors[:_MOST_PROBLEMS_SHOWN])
        raise FormatError(f"the data set has {count}, so nothing was trained. {command} lists them all.{shown}")
    if warnings := findings.problems:
        warn(f"{warnings[0]}" + f" ({len(warnings) - 1} more; see {command})" * (len(warnings) > 1))


def files_named_by(data: Options) -> Iterator[StrPath]:
    """The file itself, and its lists, pictures, labels and names, whether this run uses them or not."""
    yield from data_paths(data)
    for key in LISTS:
        with suppress(FormatError):  # If the run needs this list, checking it reports the fault.
            yield from listed_in(data, key).paths()
