"""One-feature nets give the answers of the fork that runs them, and the stock cfgs have that fork's sizes."""

import json
import warnings

import numpy as np
import pytest
from support import REFERENCE, assert_close, assert_same_boxes, darknet_rows, needs_reference, reference_json, rows_of

import darkcl
from darkcl.cli.main import main

pytestmark = needs_reference

INDEX = reference_json("expected/layers/index.json")
SHAPES = reference_json("expected/shapes/alexeyab.json") | reference_json("expected/shapes/pjreddie.json")


def load_case(name, fork, dialect):
    folder, answer = REFERENCE / "expected/layers" / name, INDEX[name][fork]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", darkcl.DarkclWarning)
        net = darkcl.load(folder / "net.cfg", folder / answer.get("weights", "net.weights"), dialect=dialect)
    return net, folder, answer


def check_case(name, fork, dialect):
    net, folder, answer = load_case(name, fork, dialect)
    x, expected = np.load(folder / "input.npy"), [np.load(folder / file) for file in answer["outputs"].values()]
    if (name, fork) == ("conv_xnor", "alexeyab"):
        # That fork's bit-packed path stops after the first picture of a batch, and leaves the others as biases.
        assert np.ptp(expected[0][1:], axis=(2, 3)).max() == 0
        x, expected = x[:1], [expected[0][:1]]
    calls = np.split(x, len(x)) if INDEX[name]["rows"] == "time steps" else [x]
    assert_close([np.concatenate(outputs) for outputs in zip(*map(net.forward, calls), strict=True)], expected)


@pytest.mark.parametrize("name", [name for name, case in INDEX.items() if case["use"]])
def test_layer_case(name):
    check_case(name, INDEX[name]["use"], "alexeyab")


@pytest.mark.parametrize("name", [name for name, case in INDEX.items() if case["pjreddie"]["status"] == "ok"])
def test_layer_case_in_pjreddies_dialect(name):
    check_case(name, "pjreddie", "pjreddie")


@pytest.mark.parametrize(
    ("name", "fork"),
    [(name, fork) for name in INDEX for fork in ("alexeyab", "pjreddie") if "boxes" in INDEX[name][fork]],
)
def test_heads_decode_and_suppress(name, fork, monkeypatch):
    net, folder, answer = load_case(name, fork, fork)
    # The case's input is not a picture, so it takes the place of the resized one.
    x = np.load(folder / "input.npy")
    monkeypatch.setattr(
        "darkcl.inference.upload.Uploader.send", lambda self, *_, **__: self._device.write(self.into, x)
    )
    net._predictor.detection().prepare()
    expected = json.loads((folder / answer["boxes"]).read_text())
    blank = np.zeros((100, 200, 3), np.uint8)
    checks = [("before_nms", 0, False), ("after_nms", 0.45, False), ("after_nms_letterboxed_200x100", 0.45, True)]
    units = np.ones(6)
    if name.startswith("detection"):  # Darknet gives YOLOv1's boxes in pixels, and never undoes a letterbox.
        checks, units[2:] = checks[:2], net.size * 2
    for key, nms, letterbox in checks:
        rows = rows_of(net.detect(blank, nms=nms, letterbox=letterbox))
        if name == "region_tree" and nms:
            # Darknet erases parents as it reads boxes, and these answers are second readings: only the roots are left.
            rows = rows[rows[:, 0] < 2]
        assert_same_boxes(rows * units, darknet_rows(expected[key]))


@pytest.mark.filterwarnings("default::darkcl.DarkclWarning")
@pytest.mark.parametrize("cfg", SHAPES)
def test_info_on_a_stock_cfg(cfg, capsys):
    main(["info", str(REFERENCE / cfg), "-json"])
    info, expected = json.loads(capsys.readouterr().out), SHAPES[cfg]
    assert info["layers"]
    if expected["status"] != "ok":
        return
    assert info["weights_bytes"] == expected["weights_bytes"]
    for layer, (kind, c, h, w, outputs, bflops) in zip(info["layers"], expected["layers"], strict=True):
        assert (layer["type"], layer["outputs"]) == (kind, outputs)
        if c * h * w == outputs:
            assert (layer["c"], layer["h"], layer["w"]) == (c, h, w)
        if "alexeyab" in cfg or kind == "convolutional":
            assert layer["bflops"] == pytest.approx(bflops, rel=1e-5)
