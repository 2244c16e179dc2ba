"""ONNX Runtime gives Darknet's and darkcl's answers from what `export` writes."""

import json
import re
from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
import pytest
from support import (
    DETECTOR,
    REFERENCE,
    assert_close,
    assert_same_boxes,
    conv,
    darknet_rows,
    needs_reference,
    net,
    oracle,
    random_input,
    reference_json,
    section,
    write_model,
)

import darkcl
from darkcl.cli.main import main
from darkcl.frontends.darknet.builder import Layer
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import LOWERINGS, DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.frontends.onnx.export.model import to_onnx
from darkcl.graph.activations import ACTIVATIONS
from darkcl.graph.core import Op

INDEX = reference_json("expected/layers/index.json")


def run(exported, x):
    onnx.checker.check_model(exported, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    (output,) = onnxruntime.InferenceSession(exported.SerializeToString(), options).run(None, {"images": x})
    return output


def exported_by_command(cfg, weights, *flags):
    main(["export", str(cfg), str(weights), str(cfg.with_suffix(".onnx")), *map(str, flags)])
    return onnx.load(cfg.with_suffix(".onnx"))


def scoring_over(rows, threshold):
    """Rows of (class, confidence, x, y, w, h)."""
    box, class_id = np.nonzero((rows[:, 5:] > threshold) & (rows[:, 4:5] > threshold))
    return np.column_stack([class_id, rows[box, 5 + class_id], rows[box, :4]])


def test_a_detector_gives_decoded_rows_for_any_batch(detector):
    x = random_input(3, 3, 32, 48)
    expected = []
    for head, anchors in zip(oracle(*detector, x), [[(12, 16), (20, 20)], [(4, 6), (8, 8)]], strict=True):
        n, _, h, w = head.shape
        rows = head.transpose(0, 2, 3, 1).reshape(n, h, w, 2, 8).copy()
        rows[..., 0] = (rows[..., 0] + np.arange(w)[:, None]) / w
        rows[..., 1] = (rows[..., 1] + np.arange(h)[:, None, None]) / h
        rows[..., 2:4] = np.exp(rows[..., 2:4]) * anchors / (48, 32)
        rows[..., 5:] *= rows[..., 4:5]
        expected.append(rows.reshape(n, -1, 8))
    exported = exported_by_command(*detector)
    for batch in (1, 3):
        np.testing.assert_allclose(run(exported, x[:batch]), np.hstack(expected)[:batch], rtol=1e-4, atol=1e-5)


def test_a_classifier_gives_a_row_for_each_picture(classifier):
    x = random_input(2, 3, 16, 16)
    assert_close([run(exported_by_command(*classifier), x)], oracle(*classifier, x))


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_hold_far_from_zero(name, tmp_path):
    files = write_model(tmp_path, net(64, 1, 1) + conv(4, 1, activation=name))
    x = (np.geomspace(1e-3, 1e3, 64) * np.array([1, -1])[:, None]).astype(np.float32).reshape(2, 1, 1, 64)
    np.testing.assert_allclose(run(exported_by_command(*files), x), oracle(*files, x)[0], rtol=1e-4, atol=1e-4)


def test_batch_norm_is_folded_and_leaky_is_one_op(tmp_path):
    text = net() + conv(8, batch_normalize=1) + conv(8, batch_normalize=1) + section("shortcut", from_=-2)
    kinds = [node.op_type for node in exported_by_command(*write_model(tmp_path, text)).graph.node]
    assert kinds == ["Conv", "LeakyRelu", "Conv", "LeakyRelu", "Add", "Identity"]


def test_names_are_in_the_metadata(detector, tmp_path):
    names = ['a "quoted" one', "größe", "<b>"]
    (tmp_path / "given.txt").write_text("\r\n".join(names), encoding="utf-8")
    for flags, expected in [([], ["0", "1", "2"]), (["-names", tmp_path / "given.txt"], names)]:
        metadata = {each.key: json.loads(each.value) for each in exported_by_command(*detector, *flags).metadata_props}
        assert metadata == {"format_version": 1, "letterbox": False, "names": expected}


@dataclass(frozen=True)
class Exotic(Op):
    def shape(self, x):
        return x

    def evaluate(self, x):
        return x


def test_what_cannot_be_exported_is_refused_by_name(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(LOWERINGS, "exotic", lambda section, net: Layer(net.add(Exotic(), net.x)))
    unlike_heads = DETECTOR + conv(6, 1) + section("yolo", classes=1, anchors="4,4")
    for text, named in [(net() + conv(4) + section("exotic"), "layer 1 [exotic]"), (unlike_heads, "layer 17 [yolo]")]:
        with pytest.raises(SystemExit, match="1"):
            exported_by_command(*write_model(tmp_path, text))
        assert f"{named} cannot be exported" in capsys.readouterr().err
        assert not (tmp_path / "model.onnx").exists()


def test_an_input_is_never_overwritten(detector, capsys):
    cfg, weights = detector
    before = weights.read_bytes()
    with pytest.raises(SystemExit, match="1"):
        main(["export", str(cfg), str(weights), str(weights)])
    assert "one of the inputs" in capsys.readouterr().err
    assert weights.read_bytes() == before


@needs_reference
@pytest.mark.filterwarnings("ignore::darkcl.DarkclWarning")
@pytest.mark.parametrize("name", [name for name, case in INDEX.items() if case["use"]])
def test_layer_case(name):
    folder, answer = REFERENCE / "expected/layers" / name, INDEX[name][INDEX[name]["use"]]
    model = DarknetModel(read_cfg(folder / "net.cfg"), WeightsFile(folder / answer.get("weights", "net.weights")))
    if refused := re.match(r"c?rnn|gru|(conv_)?lstm|region(?=_tree)", name):
        with pytest.raises(darkcl.FormatError, match=rf"layer \d \[{refused[0]}\] cannot be exported"):
            to_onnx(model, None)
        return
    output = run(to_onnx(model, None), np.load(folder / "input.npy"))
    if model.native.heads:
        expected = json.loads((folder / answer["boxes"]).read_text())["before_nms"]
        _, h, w, _ = model.input_shape
        units = [1, 1, w, h, w, h] if name.startswith("detection") else 1  # Darknet's YOLOv1 boxes are in pixels.
        assert_same_boxes(scoring_over(output[0], 0.25) * units, darknet_rows(expected))
    else:
        rows = slice(1 if name == "conv_xnor" else None)  # Darknet's packed path computes a batch's first picture only.
        assert_close([output[rows]], [np.load(folder / file)[rows] for file in answer["outputs"].values()])
