"""What a run starts from: its weights and its checked pictures."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from darkcl.errors import FormatError
from darkcl.evaluation import checking, dataset
from darkcl.evaluation.dataset import Sample
from darkcl.formats.labels import Labels
from darkcl.formats.options import Options
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import Header, WeightsFile
from darkcl.ranks.team import Team

_MOST_PROBLEMS_SHOWN = 20


def starting_weights(model: DarknetModel, given: WeightsFile | None, clear: bool, seed: int) -> bytes:
    """A whole weights file: the given layers, and Darknet's random start for the rest."""
    blobs, header, loaded = model.native.blobs, Header(), 0
    if given:
        loaded = _numbers_in(given, model)
        header = given.header if given.header.transposed else Header(seen=given.header.seen)
    if clear or loaded < model.native.parameter_count:
        header = replace(header, seen=0)
    rng, arrays = np.random.default_rng(seed), []
    for blob in blobs:
        if blob.start < loaded:
            arrays.append(replace(blob, file=given).read())
        elif blob.role == "weights":
            arrays.append(rng.uniform(-1, 1, blob.count) * (2 / blob.fan_in) ** 0.5)
        else:
            arrays.append(blob.read())
    return b"".join([header.pack(), *(each.astype("<f4").tobytes() for each in arrays)])


def _numbers_in(file: WeightsFile, model: DarknetModel) -> int:
    """A file may end after any layer, as the `*.conv.N` files do."""
    blobs = model.native.blobs
    ends = dict(zip((blob.layer for blob in blobs), accumulate(blob.count for blob in blobs), strict=True)).values()
    count = next((end for end in ends if file.header.size + 4 * end == file.size), model.native.parameter_count)
    try:
        file.require(count, model.origin)
    except FormatError as error:
        advice = "To start from another model, keep the layers that both share with `darkcl partial`."
        raise FormatError(f"{error}. {advice}") from None
    return count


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
