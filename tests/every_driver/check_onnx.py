"""ONNX's node cases, random graphs and the reference models, on the device. Each new formula is a program to compile.

With DARKCL_TEST_EVERY_CASE=1 it runs them all, which takes a CPU half an hour when its cache is cold.
"""

import os

import pytest
from onnx_support import (
    FLOAT_MODELS,
    HALF_MODEL,
    INTEGER_MODELS,
    assert_matches,
    by_onnxruntime,
    check_node_case,
    check_reference_model,
    node_cases,
    on_device,
)
from random_graphs import RandomGraph
from support import needs_reference

from darkcl.device.device import open_device
from darkcl.device.profiles import PROFILES
from darkcl.device.target import Family

EVERY_CASE = bool(os.environ.get("DARKCL_TEST_EVERY_CASE"))
MODELS = (*FLOAT_MODELS, HALF_MODEL, *INTEGER_MODELS) if EVERY_CASE else ("yolo26n", HALF_MODEL, "yolo11n-dynint8")


def test_node_cases():
    cases = node_cases()[:: 1 if EVERY_CASE else 25]
    assert sum(check_node_case(case, on_device) for case in cases) >= (0.95 if EVERY_CASE else 0.85) * len(cases)


@pytest.mark.parametrize("seed", range(60 if EVERY_CASE else 3))
def test_random_graphs(seed):
    graph = RandomGraph(seed)
    assert_matches(on_device(graph.model, graph.inputs), by_onnxruntime(graph.model, graph.inputs))


@needs_reference
@pytest.mark.parametrize("name", MODELS)
def test_reference_models(name):
    check_reference_model(name)


@needs_reference
@pytest.mark.parametrize("name", ["yolov8n", "yolo11n", "yolov8n-seg", "yolox-nano"])
def test_reference_models_in_half_precision(name):
    if open_device().target.family != Family.GPU:
        pytest.skip("FP16 needs a GPU")
    check_reference_model(name, "fp16")


@needs_reference
@pytest.mark.parametrize("profile", PROFILES if EVERY_CASE else ["vc4", "minimal"])
def test_a_model_under_each_profile(profile, monkeypatch):
    monkeypatch.setenv("DARKCL_PROFILE", profile)
    check_reference_model("ultraface-rfb-320")
