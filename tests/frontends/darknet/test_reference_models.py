"""Real models give real Darknet's answers."""

import json

import numpy as np
import pytest
from support import (
    REFERENCE,
    assert_same_boxes,
    darknet_rows,
    model_files,
    needs_reference,
    reference_json,
    rows_of,
    run_command,
)

import darkcl

pytestmark = needs_reference

DETECTORS = sorted(path.stem for path in (REFERENCE / "expected/detections").glob("*.json"))


def answers(name):
    return reference_json(f"expected/detections/{name}.json")["results"]


@pytest.mark.parametrize("name", DETECTORS)
def test_detections(name):
    net = darkcl.load(*model_files(name))
    for mode in ("stretch", "letterbox"):
        found = net.detect([REFERENCE / image for image in answers(name)], letterbox=mode == "letterbox")
        for each, expected in zip(found, answers(name).values(), strict=True):
            assert_same_boxes(rows_of(each), darknet_rows(expected[mode]["pillow"]))
            assert sorted(each.names) == sorted(entry["class"] for entry in expected[mode]["pillow"])


@pytest.mark.parametrize("mode", ["stretch", "letterbox"])
@pytest.mark.parametrize("name", DETECTORS)
def test_detections_through_the_command(name, mode, tmp_path):
    cfg, weights, names = model_files(name)
    (tmp_path / "obj.data").write_text(f"names = {names}\n")
    paths = "".join(f"{REFERENCE / image}\n" for image in answers(name))
    flags = ["-letter_box"] * (mode == "letterbox")
    done = run_command(
        "detector", "test", "obj.data", cfg, weights, "-out", "out.json", *flags, cwd=tmp_path, stdin=paths.encode()
    )
    assert done.returncode == 0
    assert "warning" not in done.stderr
    for frame, expected in zip(json.loads((tmp_path / "out.json").read_text()), answers(name).values(), strict=True):
        rows = [
            [each["class_id"], each["confidence"], *each["relative_coordinates"].values()] for each in frame["objects"]
        ]
        assert_same_boxes(rows, darknet_rows(expected[mode]["pillow"]))


def test_the_printed_lines_are_darknets(tmp_path):
    cfg, weights, _ = model_files("yolo-fastest-1.1")
    done = run_command(
        "detect", cfg, weights, REFERENCE / "images/dog.jpg", "-ext_output", "-thresh", ".6", cwd=tmp_path
    )
    assert done.stdout.splitlines()[1:] == [
        "dog: 65%\t(left_x:  122   top_y:  222   width:  243   height:  295)",
        "car: 88%\t(left_x:  454   top_y:   78   width:  230   height:  102)",
    ]


@pytest.mark.parametrize(
    ("dialect", "letterbox", "answer"),
    [
        ("alexeyab", None, "alexeyab_center_crop"),
        ("alexeyab", True, "alexeyab_letterbox"),
        ("pjreddie", None, "pjreddie_letterbox"),
    ],
)
def test_cifar_probabilities(dialect, letterbox, answer):
    net = darkcl.load(*model_files("cifar-small"), dialect=dialect)
    for image, expected in reference_json("expected/classification/cifar-small.json")["results"].items():
        best = net.classify(REFERENCE / image, top=10, letterbox=letterbox)
        np.testing.assert_allclose(best.confidence, np.array(expected[answer]["pillow"])[best.class_id], atol=1e-5)
        assert list(best.confidence) == sorted(best.confidence, reverse=True)


def test_pjreddies_region_detections():
    net = darkcl.load(*model_files("bccd-region"), dialect="pjreddie")
    for image, expected in answers("bccd-region").items():
        assert_same_boxes(
            rows_of(net.detect(REFERENCE / image)), darknet_rows(expected["letterbox"]["pjreddie_pillow"])
        )
