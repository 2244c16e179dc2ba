"""`darkcl.train`."""

import numbers
import os
from collections.abc import Callable
from pathlib import Path

from darkcl.errors import UsageError
from darkcl.formats.text import StrPath
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.graph.precision import Precision, PrecisionName
from darkcl.training.session import MOST_SEED, Choices, Session, TrainingStep


def train(
    data: StrPath,
    cfg: StrPath,
    weights: StrPath | None = None,
    *,
    clear: bool = False,
    validate: bool = False,
    seed: int | None = None,
    device: int | str | None = None,
    precision: PrecisionName = "fp32",
    on_step: Callable[[TrainingStep], object] | None = None,
) -> Path:
    """Train a detector or a classifier, and give the path of its final weights.

    Args:
        data: The `.data` file. Checkpoints go in its `backup=` folder.
        cfg: The `.cfg` file, which also says how to train and for how long.
        weights: A checkpoint to resume, or some first layers to start from, as in a `*.conv.N` file.
        clear: Start a new run from `weights`, at iteration 0.
        validate: Score the `valid=` list now and then, and keep the best weights too.
        seed: It decides all that is random. The default is the checkpoint's, or else 0.
        device: As for `load`.
        precision: "fp16" is mixed precision, which is faster on GPUs.
        on_step: Called after each iteration. If it raises, a checkpoint is saved and the run ends.
    """
    for what, path in (("data", data), ("cfg", cfg), ("weights", "" if weights is None else weights)):
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"{what} must be a path, not {type(path).__name__}")
    if seed is not None and not (isinstance(seed, numbers.Integral) and 0 <= seed <= MOST_SEED):
        raise UsageError(f"seed must be a whole number from 0 to {MOST_SEED}, not {seed!r}")
    if on_step is not None and not callable(on_step):
        raise UsageError(f"on_step must be a function, not {type(on_step).__name__}")
    choices = Choices(clear, seed, device, Precision.named(precision) is Precision.FP16, validate=bool(validate))
    return Session(data, DarknetModel(read_cfg(cfg)), weights, choices).run(on_step or (lambda step: None))
