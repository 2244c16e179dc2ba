"""The batches of a list overlap. Each picture still gets the boxes that it would get alone."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import assert_same_boxes, conv, net, random_picture, rows_of, section, write_model

import darkcl
from darkcl.inference.executor import execute
from darkcl.network import predictor_of

SMALL = (
    net(16, 16) + conv(8) + conv(8, 1, activation="linear") + section("yolo", anchors="4,6", classes=3, num=1, mask=0)
)

PICTURES = [random_picture(20 + 9 * seed, 30, seed) for seed in range(7)]


@pytest.fixture(params=["this device", "gpu"])
def files(request, tmp_path, monkeypatch):
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    monkeypatch.setattr("darkcl.inference.predictor.GPU_BATCH", 2)
    return write_model(tmp_path, SMALL)


def assert_each_as_if_alone(found, files, thresh):
    alone = darkcl.load(*files)
    for got, picture in zip(found, PICTURES, strict=True):
        expected = rows_of(alone.detect(picture, thresh, nms=0))
        assert len(expected)
        assert_same_boxes(rows_of(got), expected)


@pytest.mark.parametrize(("read_at_first", "room"), [(512, 8192), (1, 8192), (1, 2)])
def test_more_candidates_than_were_planned_for_are_not_lost(files, monkeypatch, read_at_first, room):
    with monkeypatch.context() as patch:
        patch.setattr("darkcl.inference.detection._READ_PER_PICTURE", read_at_first)
        patch.setattr("darkcl.inference.detection._CANDIDATES_PER_PICTURE", room)
        found = darkcl.load(*files).detect(PICTURES, 0.25, nms=0)
    assert_each_as_if_alone(found, files, 0.25)


def test_threads_with_other_thresholds_share_a_network(files):
    network, thresholds = darkcl.load(*files), [0.1, 0.2, 0.3] * 3
    with ThreadPoolExecutor(3) as pool:
        answers = list(pool.map(lambda thresh: network.detect(PICTURES, thresh, nms=0), thresholds))
    for found, thresh in zip(answers[-3:], thresholds, strict=False):
        assert_each_as_if_alone(found, files, thresh)


def test_a_batch_that_cannot_start_loses_none_before_it(files):
    job, done = predictor_of(darkcl.load(*files)).detection(), []
    with pytest.raises(AttributeError):
        done += (each.item for each in execute(job, enumerate([*PICTURES[:3], "no pixels", *PICTURES[3:]])))
    assert done == [0, 1, 2]


@pytest.mark.parametrize("files", ["gpu"], indirect=True)
def test_batches_that_overflowed_halves_run_again(files):
    values = np.fromfile(files[1], np.float32)
    values[5 : 5 + 8 + 8 * 27] *= 1e5  # The first layer's outputs overflow, and the second scales them back.
    values[5 + 8 : 5 + 8 + 8 * 27] = values[5 + 8 : 5 + 8 + 8 * 27].clip(-6e4, 6e4)
    values[-64:] /= 1e5
    values.tofile(files[1])
    with pytest.warns(darkcl.DarkclWarning, match="too large for FP16"):
        found = darkcl.load(*files, precision="fp16").detect(PICTURES, 0.25, nms=0)
    assert_each_as_if_alone(found, files, 0.25)
