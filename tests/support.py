"""What tests share: the reference data, small hand-made models, and the NumPy oracle."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import Header, WeightsFile
from darkcl.graph.core import Shape, evaluate

REFERENCE = Path(os.environ.get("DARKCL_REFERENCE") or Path(__file__).resolve().parents[2] / "shared" / "reference")

if os.environ.get("CI") and not REFERENCE.is_dir():
    raise FileNotFoundError(f"CI needs the reference data, which is not at {REFERENCE}; set DARKCL_REFERENCE")

needs_reference = pytest.mark.skipif(not REFERENCE.is_dir(), reason=f"the reference data is not at {REFERENCE}")
needs_nvidia = pytest.mark.usefixtures("nvidia")
WINDOWS = sys.platform == "win32"


def native(text):
    """With this system's separator in its paths."""
    return text.replace("/", os.sep)


def link(path, target):
    """A symbolic link, or on Windows a hard one, since the other kind needs a privilege there."""
    Path(path).hardlink_to(target) if WINDOWS else Path(path).symlink_to(target)


def reference_json(name):
    """Empty where the reference data is absent, so that tests can be collected and skipped."""
    path = REFERENCE / name
    return json.loads(path.read_text()) if path.exists() else {}


def model_files(name):
    return [REFERENCE / "models" / name / f"{name}.{suffix}" for suffix in ("cfg", "weights", "names")]


def conv(filters, size=3, stride=1, activation="leaky", **keys):
    keys = {"filters": filters, "size": size, "stride": stride, "pad": 1, "activation": activation, **keys}
    return section("convolutional", **keys)


def section(name, **keys):
    return f"[{name}]\n" + "".join(f"{key.rstrip('_')}={value}\n" for key, value in keys.items())


def net(width=32, height=32, channels=3, **keys):
    return section("net", width=width, height=height, channels=channels, **keys)


_YOLO = {"anchors": "4,6, 8,8, 12,16, 20,20", "classes": 3, "num": 4}

DETECTOR = (
    net(48, 32)
    + conv(8, stride=2, batch_normalize=1)
    + conv(16, activation="mish", batch_normalize=1)
    + section("route", layers=-1, groups=2, group_id=1)
    + conv(8, groups=8)
    + section("shortcut", from_=0)
    + section("route", layers="-1,1")
    + section("maxpool", size=2, stride=2)
    + conv(16, 1)
    + conv(16, 1, activation="linear")
    + section("yolo", mask="2,3", **_YOLO)
    + section("route", layers=-3)
    + conv(8, 1)
    + section("upsample", stride=2)
    + section("route", layers="-1,1")
    + conv(16, 1, activation="linear")
    + section("yolo", mask="0,1", scale_x_y=1.1, **_YOLO)
)

CLASSIFIER = net(16, 16) + conv(8) + conv(3, 1, activation="linear") + section("avgpool") + section("softmax")


def write_model(folder, text, name="model", seed=0):
    """A cfg and random weights that suit it. Returns their paths."""
    cfg, weights = folder / f"{name}.cfg", folder / f"{name}.weights"
    cfg.write_text(text)
    rng = np.random.default_rng(seed)
    arrays = [
        rng.uniform(0.5, 1.5, blob.count)
        if blob.role in ("scale", "variance")
        else rng.normal(0, (2 / blob.fan_in) ** 0.5 if blob.role == "weights" else 0.1, blob.count)
        for blob in DarknetModel(read_cfg(cfg)).native.blobs
    ]
    weights.write_bytes(Header().pack() + b"".join(array.astype("<f4").tobytes() for array in arrays))
    return cfg, weights


def oracle(cfg, weights, x, dialect="alexeyab"):
    """What `forward` should give, by the NumPy definitions on the unfused graph."""
    n, c, h, w = x.shape
    lowered = DarknetModel(read_cfg(cfg), WeightsFile(weights), dialect).lower_layers(Shape(n, h, w, c))
    values = evaluate(lowered.graph.nodes, {lowered.input: x.transpose(0, 2, 3, 1)})
    outputs = [values[layer.tensor].transpose(0, 3, 1, 2) for layer in lowered.results]
    return [out.reshape(n, -1) if layer.flat else out for layer, out in zip(lowered.results, outputs, strict=True)]


def random_input(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, np.float32)


def random_picture(width=60, height=40, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def assert_close(got, expected, tolerance=1e-4):
    assert [each.shape for each in got] == [each.shape for each in expected]
    for a, b in zip(got, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance)


def assert_same_boxes(got, expected, tolerance=1e-4):
    """Both are rows of (class, confidence, x, y, w, h), in any order."""
    got, expected = (np.array(rows, float).reshape(-1, 6) for rows in (got, expected))
    assert len(got) == len(expected)
    if len(got):
        distances = abs(got[:, None] - expected).max(axis=2)
        assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) <= tolerance


def rows_of(found):
    return np.column_stack([found.class_id, found.confidence, found.relative])


def darknet_rows(entries):
    return [[entry["class_id"], entry["prob"], *entry["box"]] for entry in entries]


def run_command(*arguments, cwd, stdin=b"", env=None):
    """The real command in its own process. Whatever happens, it must not show a traceback."""
    command = [sys.executable, "-m", "darkcl", *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, input=stdin, capture_output=True, env={**os.environ, **(env or {})})
    done.stdout, done.stderr = (each.decode().replace(os.linesep, "\n") for each in (done.stdout, done.stderr))
    assert "Traceback" not in done.stderr, done.stderr
    return done
