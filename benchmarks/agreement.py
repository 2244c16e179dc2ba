"""How far darkcl is from OpenCV 4 and from ONNX Runtime, on each reference model and the large benchmark nets.

    python benchmarks/agreement.py

Each figure is the largest difference in any decoded value on a photo, relative to the value where that is over 1.
Only a box's size can be: it is an exponential, which random weights take to many times the size of the picture.
"""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from nets import NETS, REFERENCE

import darkcl
from darkcl.cli.main import main as command
from darkcl.frontends.darknet.taps import Output, Rows, Tapped
from darkcl.inference.forward import forward
from darkcl.network import predictor_of


def flat(arrays) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays])


def through_dnn(dnn, cfg: Path, weights: Path, x: np.ndarray) -> np.ndarray:
    net = dnn.readNetFromDarknet(str(cfg), str(weights))
    net.setInput(x)
    return flat(net.forward(net.getUnconnectedOutLayersNames()))


def distance(ours: np.ndarray, theirs: np.ndarray) -> float:
    return (abs(ours - theirs) / np.maximum(1, abs(theirs))).max()


def compare(cfg: Path, weights: Path, photo: str, folder: Path) -> None:
    net = darkcl.load(cfg, weights)
    x = cv2.dnn.blobFromImage(cv2.imread(str(REFERENCE / "images" / photo)), 1 / 255, net.size, swapRB=True)
    ours, theirs = (through_dnn(dnn, cfg, weights, x) for dnn in (darkcl.dnn, cv2.dnn))
    # Scores up to 0.2 are zeroed, so one within rounding of it may be zero on one side alone.
    opencv = distance(
        np.where((ours == 0) & (theirs > 0), 0.2, ours), np.where((theirs == 0) & (ours > 0), 0.2, theirs)
    )

    command(["export", str(cfg), str(weights), str(folder / "net.onnx")])
    exported = flat(onnxruntime.InferenceSession(folder / "net.onnx").run(None, {"images": x}))
    runner = predictor_of(net).runner
    layers = runner.model.native.layers
    taps = tuple(Rows(index) for index, layer in enumerate(layers) if layer.head) or (Output(len(layers) - 1),)
    onnx = distance(flat(forward(runner, x, Tapped(runner.model, taps))), exported)
    print(f"{cfg.stem:34}{photo:12} OpenCV {opencv:.1e}   ONNX Runtime {onnx:.1e}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for cfg in sorted(REFERENCE.glob("models/*/*.cfg")):
            compare(cfg, cfg.with_suffix(".weights"), "dog.jpg", Path(scratch))
        for large in (each for each in NETS.values() if not each.trained):
            for photo in ("giraffe.jpg", "dog.jpg"):  # The random weights are scaled to suit the first.
                compare(large.cfg, large.weights(Path(scratch)), photo, Path(scratch))
