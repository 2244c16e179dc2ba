"""The benchmark's nets and pictures. The large nets get random weights whose outputs depend on the input."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import Header
from darkcl.graph.core import Shape, evaluate
from darkcl.graph.ops.conv import Conv

REFERENCE = Path(os.environ.get("DARKCL_REFERENCE") or Path(__file__).resolve().parents[2] / "shared" / "reference")


@dataclass(frozen=True)
class Net:
    title: str
    cfg: Path
    size: int
    trained: bool = False

    def weights(self, folder: Path) -> Path:
        if self.trained:
            return self.cfg.with_suffix(".weights")
        path = folder / f"{self.cfg.stem}.weights"
        if not path.exists():
            path.write_bytes(calibrated_weights(self.cfg, self.size))
        return path


NETS = {
    "fastest": Net("Yolo-Fastest 1.1 320", REFERENCE / "models/yolo-fastest-1.1/yolo-fastest-1.1.cfg", 320, True),
    "v4-tiny": Net("YOLOv4-tiny 416", REFERENCE / "cfg/alexeyab/yolov4-tiny.cfg", 416),
    "v3": Net("YOLOv3 416", REFERENCE / "cfg/alexeyab/yolov3.cfg", 416),
    "v4": Net("YOLOv4 608", REFERENCE / "cfg/alexeyab/yolov4.cfg", 608),
}
# For `compare.py` on a GPU.
MORE_NETS = {
    "enet": Net("enet-coco 416", REFERENCE / "cfg/alexeyab/enet-coco.cfg", 416),
    "v7": Net("YOLOv7 640", REFERENCE / "cfg/alexeyab/yolov7.cfg", 640),
    "resnet50": Net("ResNet-50 256", REFERENCE / "cfg/pjreddie/resnet50.cfg", 256),
}


def pictures(name: str, size: int, batch: int = 1) -> np.ndarray:
    """NCHW in 0..1. Each picture of the batch is shifted, so no two are alike."""
    with Image.open(REFERENCE / "images" / name) as image:
        planes = np.asarray(image.convert("RGB").resize((size, size)), np.float32).transpose(2, 0, 1) / 255
    return np.ascontiguousarray([np.roll(planes, 7 * index, axis=2) for index in range(batch)])


def calibrated_weights(cfg: Path, size: int) -> bytes:
    """Random filters, with each layer scaled to unit variance on a photo.

    Weights scaled by 1/sqrt(fan-in) alone shrink the signal at every layer, until any picture gives the same answer.
    """
    rng = np.random.default_rng(0)
    lowered = DarknetModel(read_cfg(cfg)).lower_layers(Shape(1, size, size, 3))
    values = {lowered.input: pictures("giraffe.jpg", size).transpose(0, 2, 3, 1)}
    convolutions = iter(layer.section for layer in lowered.layers if layer.type == "convolutional")
    arrays = []
    for node in lowered.graph.nodes:
        if not isinstance(node.op, Conv):
            values |= evaluate([node], values)
            continue
        shape = node.inputs[1].shape
        weights = rng.standard_normal(shape, np.float32) * np.float32((shape.size / shape.n) ** -0.5)
        sums = node.op.evaluate(values[node.inputs[0]], weights, np.zeros(shape.n, np.float32))
        # Removing all of the mean would make the net chaotic, and rounding errors would grow at every layer.
        mean = sums.mean(axis=(0, 1, 2)) * 0.25
        variance, bias = np.full(shape.n, np.mean((sums - mean) ** 2)), rng.normal(0, 0.1, shape.n)
        if (section := next(convolutions)).flag("batch_normalize"):
            arrays += [bias, np.ones(shape.n), mean, variance, weights.transpose(0, 3, 1, 2)]
        else:
            if sums.shape[1:3] == (1, 1) and section.text("activation") == "logistic":
                variance *= 256  # A steep squeeze-and-excite gate would make any other picture's values explode.
            else:
                bias -= 2  # Few boxes score highly, as in a trained head.
            arrays += [bias - mean / np.sqrt(variance), weights.transpose(0, 3, 1, 2) / np.sqrt(variance[0])]
        values[node.output] = ((sums - mean) / np.sqrt(variance) + bias).astype(np.float32)
    return Header().pack() + b"".join(array.astype("<f4").tobytes() for array in arrays)
