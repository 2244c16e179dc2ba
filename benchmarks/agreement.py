"""How far darkcl is from OpenCV 4 and from ONNX Runtime, on each reference model and the large benchmark nets.

    python benchmarks/agreement.py

Each figure is the largest difference in any decoded value on a photo.
"""

import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from nets import NETS, REFERENCE

import darkcl
from darkcl.cli.main import main as command
from darkcl.compat.taps import Output, Rows, tapped


def flat(arrays) -> np.ndarray:
    return np.concatenate([array.ravel() for array in arrays])


def through_dnn(dnn, cfg: Path, weights: Path, x: np.ndarray) -> np.ndarray:
    net = dnn.readNetFromDarknet(str(cfg), str(weights))
    net.setInput(x)
    return flat(net.forward(net.getUnconnectedOutLayersNames()))


def compare(cfg: Path, weights: Path, folder: Path) -> None:
    net = darkcl.load(cfg, weights)
    x = cv2.dnn.blobFromImage(cv2.imread(str(REFERENCE / "images/dog.jpg")), 1 / 255, net.size, swapRB=True)
    opencv = abs(through_dnn(darkcl.dnn, cfg, weights, x) - through_dnn(cv2.dnn, cfg, weights, x)).max()

    command(["export", str(cfg), str(weights), str(folder / "net.onnx")])
    exported = flat(onnxruntime.InferenceSession(folder / "net.onnx").run(None, {"images": x}))
    layers = net._runner.model.native.layers
    taps = tuple(Rows(index) for index, layer in enumerate(layers) if layer.head) or (Output(len(layers) - 1),)
    onnx = abs(flat(tapped(net._runner, x, taps)) - exported).max()
    print(f"{cfg.stem:34} OpenCV {opencv:.1e}   ONNX Runtime {onnx:.1e}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for cfg in sorted(REFERENCE.glob("models/*/*.cfg")):
            compare(cfg, cfg.with_suffix(".weights"), Path(scratch))
        for large in (each for each in NETS.values() if not each.trained):
            compare(large.cfg, large.weights(Path(scratch)), Path(scratch))
