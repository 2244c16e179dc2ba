"""One-feature nets give the answers of the fork that runs them."""

import json
import warnings

import numpy as np
import pytest
from support import REFERENCE, assert_close, assert_same_boxes, darknet_rows, needs_reference, reference_json

import darkcl

pytestmark = needs_reference

INDEX = reference_json("expected/layers/index.json")

REFUSED = """conv_antialiasing conv_xnor conv_binary conv_share_index activation_layer maxpool_depth local_avgpool
local_avgpool_size3_s1 shortcut_per_feature_relu shortcut_per_feature_softmax shortcut_per_channel_relu
shortcut_per_channel_softmax reorg3d sam batchnorm lrn softmax_tree logistic_layer l2norm crop crop_noadjust local
local_nopad_stride2 rnn gru lstm crnn rnn_bn gru_bn lstm_bn crnn_bn rnn_hidden_differs conv_lstm conv_lstm_peephole
gaussian_yolo gaussian_yolo_scale_x_y region_tree detection detection_softmax act_normalize_channels
act_normalize_channels_softmax act_normalize_channels_softmax_maxval""".split()  # noqa: SIM905


def load_case(name, fork, dialect="alexeyab"):
    folder, answer = REFERENCE / "expected/layers" / name, INDEX[name][fork]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", darkcl.DarkclWarning)
        net = darkcl.load(folder / "net.cfg", folder / answer.get("weights", "net.weights"), dialect=dialect)
    return net, folder, answer


def check_case(name, fork, dialect):
    net, folder, answer = load_case(name, fork, dialect)
    expected = [np.load(folder / file) for file in answer["outputs"].values()]
    assert_close(net.forward(np.load(folder / "input.npy")), expected)


@pytest.mark.parametrize("name", [name for name, case in INDEX.items() if case["use"] and name not in REFUSED])
def test_layer_case(name):
    check_case(name, INDEX[name]["use"], "alexeyab")


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, case in INDEX.items()
        if case["pjreddie"]["status"] == "ok" and not case.get("forks_agree") and name not in REFUSED
    ],
)
def test_layer_case_where_pjreddie_differs(name):
    check_case(name, "pjreddie", "pjreddie")


@pytest.mark.parametrize("name", REFUSED if INDEX else [])
def test_what_cannot_run_is_refused_by_name(name):
    with pytest.raises(darkcl.FormatError, match=r"line \d+: .* is not supported"):
        load_case(name, INDEX[name]["use"])


@pytest.mark.parametrize(
    ("name", "fork"),
    [
        (name, fork)
        for name in INDEX
        for fork in ("alexeyab", "pjreddie")
        if "boxes" in INDEX[name][fork] and name not in REFUSED
    ],
)
def test_heads_decode_and_suppress(name, fork, monkeypatch):
    from darkcl.inference.detection import DetectionPass

    net, folder, answer = load_case(name, fork, fork)
    # The case's input is not a picture, so it takes the place of the resized one.
    x = np.load(folder / "input.npy")
    monkeypatch.setattr("darkcl.inference.upload.Uploader.send", lambda self, *_: self._device.write(self._into, x))
    net._runner.prepared(DetectionPass, net._shape)
    expected = json.loads((folder / answer["boxes"]).read_text())
    blank = np.zeros((100, 200, 3), np.uint8)
    for key, nms, letterbox in [
        ("before_nms", 0, False),
        ("after_nms", 0.45, False),
        ("after_nms_letterboxed_200x100", 0.45, True),
    ]:
        found = net.detect(blank, nms=nms, letterbox=letterbox)
        assert_same_boxes(
            np.column_stack([found.class_id, found.confidence, found.relative]), darknet_rows(expected[key])
        )
