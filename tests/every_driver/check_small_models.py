"""A detector, a classifier, cv2.dnn and BLAS at sizes that an emulated GPU can finish. DARKCL_DEVICE names it."""

import warnings

import cv2
import numpy as np
import pytest
from support import REFERENCE, assert_same_boxes, darknet_rows, model_files, needs_reference, reference_json, rows_of

import darkcl
from darkcl import blas, dnn

pytestmark = needs_reference


def test_a_detector_gives_darknets_boxes():
    answers = reference_json("expected/detections/yoloface-50k.json")["results"]
    image, expected = max(
        ((image, each["stretch"]["pillow"]) for image, each in answers.items()), key=lambda p: len(p[1])
    )
    assert expected
    found = darkcl.load(*model_files("yoloface-50k")).detect(REFERENCE / image)
    assert_same_boxes(rows_of(found), darknet_rows(expected))


def test_a_classifier_gives_darknets_classes():
    image, answers = next(iter(reference_json("expected/classification/cifar-small.json")["results"].items()))
    probabilities = np.array(answers["alexeyab_center_crop"]["pillow"])
    best = darkcl.load(*model_files("cifar-small")).classify(REFERENCE / image, top=10)
    assert list(best.class_id) == list(np.argsort(-probabilities))
    np.testing.assert_allclose(best.confidence, probabilities[best.class_id], atol=1e-5)


def faces(dnn, target):
    cfg, weights, _ = model_files("yoloface-50k")
    net = dnn.readNetFromDarknet(str(cfg), str(weights))
    net.setPreferableBackend(dnn.DNN_BACKEND_OPENCV)
    net.setPreferableTarget(target)
    picture = cv2.imread(str(REFERENCE / "images/person.jpg"))
    net.setInput(dnn.blobFromImage(picture, 1 / 255, (56, 56), swapRB=True))
    rows = np.vstack(net.forward(net.getUnconnectedOutLayersNames()))
    boxes = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, 2:4]])
    return rows[:, :5], list(dnn.NMSBoxes(boxes.tolist(), rows[:, 4].tolist(), 0.01, 0.4))


@pytest.mark.parametrize("target", [dnn.DNN_TARGET_OPENCL, dnn.DNN_TARGET_OPENCL_FP16])
def test_dnn_gives_opencvs_rows(target):
    expected, kept = faces(cv2.dnn, cv2.dnn.DNN_TARGET_CPU)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "FP16 gains nothing")
        rows, ours = faces(dnn, target)
    halves = target == dnn.DNN_TARGET_OPENCL_FP16 and target in dnn.getAvailableTargets(dnn.DNN_BACKEND_OPENCV)
    np.testing.assert_allclose(rows, expected, atol=2e-2 if halves else 1e-4)
    assert kept and ours[0] == kept[0]


@pytest.mark.parametrize("shape", [(19, 33, 21), (2, 600, 3)])  # The second is split along its depth.
def test_gemm(shape):
    m, depth, n = shape
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((m, depth), np.float32), rng.standard_normal((depth, n), np.float32)
    np.testing.assert_allclose(blas.gemm(a, b), a @ b, atol=1e-3)
