"""Real exports find what their makers' code finds. More are in every_driver/check_onnx_tasks.py."""

import pytest
from onnx_support import check_ultralytics_answers
from support import REFERENCE, needs_reference

import darkcl

pytestmark = needs_reference


@pytest.mark.parametrize("name", ["yolov8n", "yolov8n-seg"])
def test_detect_reproduces_ultralytics(name, tmp_path):
    check_ultralytics_answers(name, tmp_path)


@pytest.mark.parametrize("name", ["yunet-n-dynamic", "ultraface-rfb-320"])
def test_other_layouts_are_not_guessed(name):
    assert darkcl.load(REFERENCE / "onnx" / f"{name}.onnx").task is None
