"""`bench`."""

import json
from dataclasses import asdict
from typing import Any

import click
import numpy as np

from darkcl.cli.grammar import Command, flags, json_flag, model_flags
from darkcl.cli.terminal import table
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import input_shape
from darkcl.graph.core import Shape
from darkcl.inference.timing import median_ms, resident_forward, stage_timings
from darkcl.model import LONGEST_SIDE
from darkcl.network import Network, load, predictor_of
from darkcl.vision.images import Pixels

_CANDIDATES_OF_A_PHOTO = 100

shape_flags = flags(
    click.option("-batch", type=click.IntRange(1, 4096), default=1, help="Pictures at a time."),
    click.option("-width", type=click.IntRange(1, LONGEST_SIDE), help="In place of the cfg's."),
    click.option("-height", type=click.IntRange(1, LONGEST_SIDE), help="In place of the cfg's."),
)


def load_at(
    cfg: str, weights: str | None, batch: int, width: int | None, height: int | None, loading: dict[str, Any]
) -> tuple[Network, Shape]:
    size = None
    if width or height:
        own = input_shape(read_cfg(cfg)[0])
        size = width or own.w, height or own.h
    net = load(cfg, weights, size=size, **loading)
    return net, predictor_of(net).shape._replace(n=batch)


@click.command(cls=Command)
@click.argument("cfg")
@click.argument("weights", required=False)
@shape_flags
@click.option("-benchmark_layers", is_flag=True, help="Also show each step's kernel, time and rates.")
@json_flag
@model_flags
def bench(benchmark_layers: bool, as_json: bool, **model: Any) -> None:
    """Time a model. Without WEIGHTS, they are random.

    forward_ms keeps the input and outputs on the device. detect_ms goes from 640x480 host pixels to boxes,
    or to classes. Both are medians, for the whole batch.
    """
    net, shape = load_at(**model)
    result: dict[str, Any] = {"device": net.device, "batch": shape.n, "width": shape.w, "height": shape.h}
    result["forward_ms"] = median_ms(resident_forward(predictor_of(net).runner, shape))
    result["detect_ms"] = _picture_ms(net, shape, trained=model["weights"] is not None)
    result["precision"] = predictor_of(net).runner.precision
    timings = stage_timings(predictor_of(net).runner, shape) if benchmark_layers else []
    if as_json:
        print(json.dumps(result | ({"layers": [asdict(each) for each in timings]} if timings else {})))
        return
    if timings:
        table(
            ["Step", "Variant", "Launches>", "ms>", "GFLOP/s>", "GB/s>"],
            [
                [t.layer, t.variant, t.launches, f"{t.ms:.4f}", f"{t.gflop_per_s:.0f}", f"{t.gb_per_s:.0f}"]
                for t in timings
            ],
        )
    for key, value in result.items():
        print(f"{key}: {value:.3f}" if isinstance(value, float) else f"{key}: {value}")


def _picture_ms(net: Network, shape: Shape, trained: bool) -> float | None:
    if shape.c not in (1, 3, 4) or shape.h * shape.w == 1:
        return None
    picture = np.random.default_rng(0).integers(0, 256, (480, 640, shape.c), np.uint8)
    pictures = [picture] * shape.n
    if net.task != "detect":
        return median_ms(lambda: net.classify(pictures))
    thresh = 0.25 if trained else _realistic_threshold(net, picture)
    return median_ms(lambda: net.detect(pictures, thresh))


def _realistic_threshold(net: Network, picture: Pixels) -> float:
    """Random weights score every box near 0.25, so find the threshold that leaves as many as a photo would."""
    for thresh in (0.9, 0.5, 0.3, 0.26, 0.251, 0.24):
        scores = net.detect(picture, thresh, nms=0).confidence
        if len(scores) > _CANDIDATES_OF_A_PHOTO:
            return float(scores[_CANDIDATES_OF_A_PHOTO])
    return 0.24
