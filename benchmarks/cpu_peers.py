"""The peers on a CPU. Each goes from a host array to its decoded rows of (x, y, w, h, objectness, scores...)."""

import tempfile
from pathlib import Path

import numpy as np

from darkcl.frontends.darknet.cfg import read_cfg


class OpenCvPeer:
    name = "OpenCV"

    def __init__(self, cfg, weights, x, precision):
        import cv2

        self._net, self._x = cv2.dnn.readNetFromDarknet(str(cfg), str(weights)), x
        self._names = self._net.getUnconnectedOutLayersNames()

    def run(self):
        self._net.setInput(self._x)
        return self._net.forward(self._names)

    def objectness(self):
        return np.concatenate([rows.reshape(len(self._x), -1, rows.shape[-1])[..., 4] for rows in self.run()], axis=1)


class OnnxRuntimePeer:
    name = "ONNX Runtime"

    def __init__(self, cfg, weights, x, precision):
        import onnxruntime

        from darkcl.cli.main import main

        options = onnxruntime.SessionOptions()
        # Threads that spin after a run would take the cores from whichever engine is timed next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder) / "net.onnx")
            main(["export", str(cfg), str(weights), path])
            self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self._feed = {self._session.get_inputs()[0].name: x}

    def run(self):
        return self._session.run(None, self._feed)

    def objectness(self):
        return self.run()[0][..., 4]


def objectness_of(cfg, heads):
    """darkcl's heads as the peers order their rows: by head, row, column and anchor."""
    entries = 5 + read_cfg(cfg)[-1].integer("classes")
    return np.concatenate([head[:, 4::entries].transpose(0, 2, 3, 1).reshape(len(head), -1) for head in heads], axis=1)
