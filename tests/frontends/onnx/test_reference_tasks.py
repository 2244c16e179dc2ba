"""Real exports find what their makers' code finds."""

import runpy

import numpy as np
import onnx
import pytest
from support import REFERENCE, needs_reference, reference_json

import darkcl
from darkcl.vision.nms import overlap

pytestmark = needs_reference

ANSWERS = reference_json("onnx/ultralytics.json")


@pytest.mark.parametrize("name", ANSWERS)
def test_detect_reproduces_ultralytics(name, tmp_path):
    to_float = runpy.run_path(str(REFERENCE / "onnx" / "to_float.py"))["to_float"]
    onnx.save(to_float(onnx.load(REFERENCE / "onnx" / f"{name}-dynint8.onnx")), tmp_path / "model.onnx")
    results = darkcl.load(tmp_path).detect([REFERENCE / "images" / photo for photo in ANSWERS[name]])
    for found, rows in zip(results, map(np.array, ANSWERS[name].values()), strict=True):
        assert found.class_id.tolist() == rows[:, 0].tolist()
        np.testing.assert_allclose(found.confidence, rows[:, 1], rtol=0, atol=0.02)
        np.testing.assert_allclose(found.xyxy, rows[:, 2:6], rtol=0, atol=2)
        if name.endswith("seg"):
            np.testing.assert_allclose(found.masks.sum(axis=(1, 2)), rows[:, 6], rtol=0.05)


@pytest.mark.parametrize("name", ["yolo11n-dynint8", "yolov5n-fp16", "yolox-nano", "deimv2-atto"])
def test_other_families_find_the_dog_bicycle_and_truck(name):
    found = darkcl.load(REFERENCE / "onnx" / f"{name}.onnx").detect(REFERENCE / "images" / "dog.jpg")
    # YOLOv5n itself takes the truck for a car.
    truck = "car" if name.startswith("yolov5n") else "truck"
    boxes = {"dog": (0.29, 0.66, 0.23, 0.56), "bicycle": (0.46, 0.49, 0.56, 0.49), truck: (0.76, 0.21, 0.29, 0.16)}
    for label, box in boxes.items():
        assert overlap(found.relative, np.float32(box))[found.names.index(label)] > 0.5


@pytest.mark.parametrize("name", ["yunet-n-dynamic", "ultraface-rfb-320"])
def test_other_layouts_are_not_guessed(name):
    assert darkcl.load(REFERENCE / "onnx" / f"{name}.onnx").task is None
