"""`darkcl.train`."""

import numbers
import os
from collections.abc import Callable
from pathlib import Path

from darkcl.errors import UsageError
from darkcl.formats.files import StrPath
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.graph.precision import Precision, PrecisionName
from darkcl.training.run import MAX_SEED, RunOptions, TrainingRun, TrainingStep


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
    chart: StrPath | None = None,
    augmented: StrPath | None = None,
    exif: bool = True,
    iou_thresh: float = 0.5,
    validate_every: int = 4,
) -> Path:
    """Train a detector or a classifier, and return the path of its final weights.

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
        chart: A `.png` file to draw the loss and the score in, every 20 seconds and at the end.
        augmented: A folder to save the first augmented pictures in, with their labels drawn on them.
        exif: Rotate photos as their EXIF tags say.
        iou_thresh: The overlap that makes a match, for a detector's mAP.
        validate_every: The epochs between validations.
    """
    optional = {"weights": weights, "chart": chart, "augmented": augmented}
    for what, path in {"data": data, "cfg": cfg, **{k: v for k, v in optional.items() if v is not None}}.items():
        if not isinstance(path, str | os.PathLike):
            raise UsageError(f"{what} must be a path, not {type(path).__name__}")
    if seed is not None and not (isinstance(seed, numbers.Integral) and 0 <= seed <= MAX_SEED):
        raise UsageError(f"seed must be a whole number from 0 to {MAX_SEED}, not {seed!r}")
    if on_step is not None and not callable(on_step):
        raise UsageError(f"on_step must be a function, not {type(on_step).__name__}")
    if not (isinstance(iou_thresh, numbers.Real) and 0 <= iou_thresh <= 1):
        raise UsageError(f"iou_thresh must be a number from 0 to 1, not {iou_thresh!r}")
    if not (isinstance(validate_every, numbers.Integral) and validate_every > 0):
        raise UsageError(f"validate_every must be a whole number above 0, not {validate_every!r}")
    options = RunOptions(
        clear, seed, device, Precision.named(precision), exif, validate, iou_thresh, validate_every, chart, augmented
    )
    return TrainingRun(data, DarknetModel(read_cfg(cfg)), weights, options).run(on_step or (lambda step: None))
