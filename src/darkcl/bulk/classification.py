"""Classify many pictures."""

from collections.abc import Callable
from functools import partial
from typing import Any

from darkcl.bulk.sources import OnError, OnProgress, Sources, run_pictures
from darkcl.errors import ImageError
from darkcl.inference.predictor import Predictor
from darkcl.ranks.group import SINGLE_PROCESS, ProcessGroup
from darkcl.vision.results import Classification


def classify_all(
    net: Predictor,
    sources: Sources,
    on_result: Callable[[str, Classification, float], object],
    on_error: OnError,
    on_progress: OnProgress = lambda done, total: None,
    process_group: ProcessGroup = SINGLE_PROCESS,
    **options: Any,
) -> None:
    """`on_result` gets each picture's name, classes and seconds. The options are those of `Network.classify`."""
    pictures = sources.stream or list(map(str, sources.items))
    results = run_pictures(net, partial(net.classification, **options), pictures, sources.batched, process_group)
    on_progress(0, sources.total)
    for count, done in enumerate(results, 1):
        if isinstance(done.result, ImageError):
            on_error(done.result)
        else:
            on_result(str(done.item), done.result, done.seconds)
        on_progress(count, sources.total)
