"""Real models give Darknet's answers on the device in use, and under every profile."""

import numpy as np
import pytest
from support import (
    REFERENCE,
    assert_close,
    assert_same_boxes,
    darknet_rows,
    model_files,
    needs_reference,
    oracle,
    random_input,
    reference_json,
    rows_of,
    write_model,
)

import darkcl
from darkcl.device.device import open_device
from darkcl.device.discovery import find_devices
from darkcl.device.profiles import PROFILES
from darkcl.device.target import MIB

pytestmark = needs_reference


def check_detections(name, pictures=None, network=None):
    network = network or darkcl.load(*model_files(name))
    answers = reference_json(f"expected/detections/{name}.json")["results"]
    with_boxes = [(image, each["stretch"]["pillow"]) for image, each in answers.items() if each["stretch"]["pillow"]]
    assert with_boxes
    for image, expected in with_boxes[:pictures]:
        assert_same_boxes(rows_of(network.detect(REFERENCE / image)), darknet_rows(expected))


def test_a_small_detector_on_every_device_in_one_process():
    networks = [darkcl.load(*model_files("bccd-v4tiny"), device=index) for index in range(len(find_devices()))]
    for network in networks * 2:
        check_detections("bccd-v4tiny", network=network)


def test_the_smallest_detector_on_one_picture():
    check_detections("yoloface-50k", pictures=1)


@pytest.mark.parametrize("profile", PROFILES)
def test_under_each_profile(profile, monkeypatch):
    monkeypatch.setenv("DARKCL_PROFILE", profile)
    assert open_device().target.profile == profile
    check_detections("bccd-v4tiny")


def test_the_pi_has_room_for_yolov4_tiny_and_the_cifar_classifier_together(monkeypatch, tmp_path):
    monkeypatch.setenv("DARKCL_PROFILE", "vc4")
    assert open_device().target.memory == 128 * MIB
    model = write_model(tmp_path, (REFERENCE / "cfg/alexeyab/yolov4-tiny.cfg").read_text())
    detector, x = darkcl.load(*model), random_input(1, 3, 416, 416)
    expected = oracle(*model, x)
    assert_close(detector.forward(x), expected, 1e-4 * max(abs(each).max() for each in expected))
    classifier = darkcl.load(*model_files("cifar-small"))
    for image, answers in reference_json("expected/classification/cifar-small.json")["results"].items():
        best = classifier.classify(REFERENCE / image, top=10)
        probabilities = np.array(answers["alexeyab_center_crop"]["pillow"])
        np.testing.assert_allclose(best.confidence, probabilities[best.class_id], atol=1e-5)


def test_the_pi_is_told_what_yolov3_needs(monkeypatch):
    monkeypatch.setenv("DARKCL_PROFILE", "vc4")
    with pytest.raises(darkcl.DeviceError, match=r"needs \d{3} MiB of device memory"):
        darkcl.load(REFERENCE / "cfg/alexeyab/yolov3.cfg").forward(random_input(1, 3, 416, 416))
