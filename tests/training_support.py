"""What the training tests share."""

from pathlib import Path

import numpy as np
from commands import append, write_data_set, write_files
from support import conv, net, section

from darkcl.device.device import open_device
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.core import Shape
from darkcl.graph.precision import Precision
from darkcl.ranks.group import SINGLE_PROCESS
from darkcl.training.trainer import Trainer

BODY = conv(4, stride=2, batch_normalize=1) + section("maxpool", size=2, stride=2) + conv(6, batch_normalize=1)
HEAD = {"mask": "0,1,2", "anchors": "6,8, 12,14, 20,18", "classes": 3, "num": 3, "iou_loss": "ciou"}
TRAIN = "detector", "train", "obj.data", "obj.cfg"


def detector(body=BODY, head=None, **keys):
    keys = {"batch": 4, "subdivisions": 2, "max_batches": 6, "hue": 0.1, "mosaic": 1, "resize_step": 8, **keys}
    return net(32, 32, **keys) + body + conv(24, 1, activation="linear") + section("yolo", **HEAD | (head or {}))


def write_training_set(folder):
    write_data_set(folder, 6)
    lines = (folder / "valid.txt").read_text().splitlines(keepends=True)
    write_files(folder, {"train.txt": "".join(lines[:4]), "valid.txt": "".join(lines[4:]), "obj.cfg": detector()})
    append(folder / "obj.data", "train = train.txt\nsavelast = 2\nsaveweights = 4\n")


def saved(name, folder=Path()):
    return folder / "backup" / f"obj_{name}.weights"


def seen(name):
    return WeightsFile(saved(name)).header.seen


def trainer_for(cfg, weights, most_boxes=0, half=False, process_group=SINGLE_PROCESS):
    model = DarknetModel(read_cfg(cfg), WeightsFile(weights))
    net = model.sections[0]
    shape = model.input_shape._replace(n=net.integer("batch") // net.integer("subdivisions", 1))
    return Trainer(
        model, open_device(), shape, most_boxes, Precision.FP16 if half else Precision.FP32, process_group=process_group
    )


def one_update(trainer, x, truths):
    """On NCHW pictures. Gives the loss before it."""
    _, c, h, w = x.shape
    for part, part_truths in zip(*(np.split(each, trainer.hyper.subdivisions) for each in (x, truths)), strict=True):
        trainer.device.write(trainer.input, part)
        trainer.begin(Shape(len(part), h, w, c), part_truths)
        trainer.finish()
    loss, _ = trainer.conclude()
    trainer.update()
    return loss


def numbers(weights):
    """Of a weights file, or of its bytes."""
    return np.frombuffer(weights if isinstance(weights, bytes) else weights.read_bytes(), "<f4", offset=20)
