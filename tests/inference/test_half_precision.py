"""FP16 stays close to FP32, and never answers with values that overflowed."""

import numpy as np
import pytest
from support import (
    REFERENCE,
    assert_close,
    conv,
    model_files,
    needs_reference,
    net,
    oracle,
    random_input,
    reference_json,
    write_model,
)

import darkcl
from darkcl.device.device import open_device

DETECTORS = sorted(path.stem for path in (REFERENCE / "expected/detections").glob("*.json"))

SMALL = net(12, 8) + conv(8) * 4 + conv(8, 1, activation="linear")


def scale_first_weights(weights, factor):
    values = np.fromfile(weights, np.float32)
    values[5 + 8 : 5 + 8 + 8 * 27] *= factor  # After the header and the biases.
    values.tofile(weights)


def test_halves_stay_close(gpu, tmp_path):
    files, x = write_model(tmp_path, SMALL), random_input(2, 3, 8, 12)
    network = darkcl.load(*files, precision="fp16")
    assert_close(network.forward(x), oracle(*files, x), 0.01)
    assert network._predictor.runner.precision.can_overflow


@pytest.mark.parametrize(("input_scale", "weight_scale"), [(1e6, 1), (1, 1e6), (1e3, 1e3)])
def test_overflow_falls_back_to_floats(gpu, tmp_path, input_scale, weight_scale):
    files, x = write_model(tmp_path, SMALL), random_input(2, 3, 8, 12) * np.float32(input_scale)
    scale_first_weights(files[1], weight_scale)
    network = darkcl.load(*files, precision="fp16")
    with pytest.warns(darkcl.DarkclWarning, match="too large for FP16"):
        got = network.forward(x)
    assert_close(got, oracle(*files, x), 1e-4 * input_scale * weight_scale)


@needs_reference
@pytest.mark.parametrize("name", DETECTORS)
def test_reference_confidences_move_little(name):
    if not open_device().target.gains_from_fp16:
        pytest.skip("this needs a GPU, a GPU's profile, or an Arm processor that computes with halves")
    network, moves = darkcl.load(*model_files(name), precision="fp16"), [0.0]
    for image, answers in reference_json(f"expected/detections/{name}.json")["results"].items():
        for mode in ("stretch", "letterbox"):
            # Every candidate, since a near tie may be suppressed the other way round.
            found = network.detect(REFERENCE / image, thresh=0.2, nms=0, letterbox=mode == "letterbox")
            for expected in answers[mode]["pillow"]:
                distances = abs(found.relative - expected["box"]).max(axis=1) + (found.class_id != expected["class_id"])
                same_box = found.confidence[distances < 0.01]
                moves.append(abs(same_box - expected["prob"]).min())
    print(f"The largest move is {max(moves):.4f}")
    assert network._predictor.runner.precision.can_overflow
    assert max(moves) <= 0.02
