"""The Python interface: `load`, and a network's `forward`, `detect` and `classify`."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image
from support import (
    assert_close,
    assert_same_boxes,
    conv,
    net,
    oracle,
    random_input,
    random_picture,
    rows_of,
    section,
    write_model,
)

import darkcl
from darkcl.vision.nms import overlap


@pytest.mark.parametrize("shape", [(1, 3, 32, 48), (3, 3, 32, 48), (2, 3, 12, 20)])
def test_forward_takes_any_batch_and_size(shape, detector):
    x = random_input(*shape)
    assert_close(darkcl.load(*detector).forward(x), oracle(*detector, x))


def test_forward_takes_other_kinds_of_array(classifier):
    network, x = darkcl.load(*classifier), np.round(4 * random_input(2, 3, 16, 16))
    for given in (x.astype(np.float64), x.astype(np.uint8), np.asfortranarray(x), x.tolist(), x.reshape(2, -1)):
        assert_close(network.forward(given), oracle(*classifier, x))


def test_a_batch_that_does_not_fit_runs_in_parts(classifier, monkeypatch):
    network, x = darkcl.load(*classifier), random_input(5, 3, 16, 16)
    monkeypatch.setattr(network._predictor.runner, "fitting_batch", lambda shape: 2)
    assert_close(network.forward(x), oracle(*classifier, x))


def test_a_result_is_not_overwritten_by_the_next_call(classifier):
    network, x = darkcl.load(*classifier), random_input(1, 3, 16, 16)
    first = network.forward(x)
    network.forward(1 - x)
    assert_close(first, oracle(*classifier, x))


def test_layers_that_are_made_of_several_ops_run_on_the_device(tmp_path):
    layers = conv(4, xnor=1) + section("deconv", filters=4, size=2, stride=2) + section("implicit", filters=4)
    layers += section("scale_channels", from_=1) + section("local", filters=2, size=3, stride=4) + section("cost")
    files, x = write_model(tmp_path, net(6, 4) + layers), random_input(2, 3, 4, 6) - 0.5
    assert_close(darkcl.load(*files).forward(x), oracle(*files, x))


def test_every_kind_of_picture_gives_the_same_boxes(detector, photo):
    network, pixels = darkcl.load(*detector, names=["a", "b", "c"]), random_picture()
    expected = network.detect(pixels)
    assert len(expected) > 0
    assert expected.names == ["abc"[class_id] for class_id in expected.class_id]
    assert list(expected.confidence) == sorted(expected.confidence, reverse=True)
    with Image.open(photo) as opened:
        kinds = [photo, str(photo), opened, Image.fromarray(pixels).convert("RGBA"), np.asfortranarray(pixels)]
        for found in [*map(network.detect, kinds), *network.detect(kinds), *network.detect((photo, photo))]:
            assert_same_boxes(rows_of(found), rows_of(expected))


def test_a_list_keeps_its_order_and_each_pictures_size(detector):
    network = darkcl.load(*detector)
    pictures = [random_picture(30 + 17 * index, 90 - 20 * index, index) for index in range(3)]
    for picture, found in zip(pictures, network.detect(pictures, letterbox=True), strict=True):
        assert found.image_size == picture.shape[1::-1]
        assert_same_boxes(rows_of(found), rows_of(network.detect(picture, letterbox=True)))
    assert network.detect([]) == []


def test_thresholds(detector):
    network, picture = darkcl.load(*detector), random_picture()
    everything = network.detect(picture, thresh=0, nms=0)
    assert len(everything) == (8 * 12 + 16 * 24) * 2 * 3
    assert len(network.detect(picture, thresh=0.3, nms=0)) == (everything.confidence > 0.3).sum()
    assert 0 < len(network.detect(picture, thresh=0, nms=0.2)) < len(everything)
    assert network.detect(picture, thresh=1).xyxy.shape == (0, 4)


def test_more_candidates_than_there_was_room_for(detector):
    network = darkcl.load(*detector, size=(96, 64))
    assert network.size == (96, 64)
    assert len(network.detect(random_picture(), thresh=0, nms=0)) == (16 * 24 + 32 * 48) * 2 * 3


def test_classify(classifier):
    network, picture = darkcl.load(*classifier), random_picture(16, 16)
    (expected,) = oracle(*classifier, picture.transpose(2, 0, 1)[None].astype(np.float32) / 255)[0]
    best = network.classify(picture, top=50)
    assert best.class_id.tolist() == np.argsort(-expected).tolist()
    np.testing.assert_allclose(best.confidence, expected[best.class_id], atol=1e-5)
    assert [each.names for each in network.classify([picture] * 2, top=1)] == [[str(expected.argmax())]] * 2


def test_threads_share_a_network(classifier):
    network, inputs = darkcl.load(*classifier), [random_input(1 + seed % 2, 3, 16, 16, seed=seed) for seed in range(12)]
    with ThreadPoolExecutor(4) as threads:
        for x, got in zip(inputs, threads.map(network.forward, inputs), strict=True):
            assert_close(got, oracle(*classifier, x))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "int8"}, "precision must be"),
        ({"dialect": "sowson"}, "dialect must be"),
        ({"size": 416}, r"size must be \(width, height\)"),
        ({"size": (48, 0)}, "size must be"),
        ({"size": (48.0, 32)}, "size must be"),
        ({"size": (48, (32, 32))}, "size must be"),
        ({"size": (50, 32)}, "nearest sizes that work: 48x32 and 52x32"),
        ({"names": ["a", "b"]}, "has 2 names, but .* has 3 classes"),
        ({"names": 3}, "names must be"),
        ({"names": {0: "a", 1: "b", 2: "c"}}, "names must be"),
        ({"names": "absent.names"}, "cannot read the names file"),
        ({"device": "no such device"}, "no such device"),
    ],
)
def test_load_refuses(options, message, detector):
    with pytest.raises(darkcl.DarkclError, match=message):
        darkcl.load(*detector, **options)


def test_load_refuses_files_that_do_not_belong(detector, classifier):
    with pytest.raises(darkcl.UsageError, match="cfg must be a path, not NoneType"):
        darkcl.load(None)
    with pytest.raises(darkcl.FormatError, match=r"has \d+ bytes, but .* needs \d+"):
        darkcl.load(detector[0], classifier[1])


PICTURE = random_picture()


@pytest.mark.parametrize(
    ("method", "arguments", "keywords", "message"),
    [
        ("forward", [np.zeros((3, 32, 48))], {}, r"takes the shape \(batch, 3, height, width\)"),
        ("forward", [np.zeros((1, 32, 48, 3))], {}, "takes the shape"),
        ("forward", [np.zeros((0, 3, 32, 48))], {}, "takes the shape"),
        ("forward", [np.zeros((1, 3, 32, 50))], {}, "whose sizes differ"),
        ("forward", ["photo.png"], {}, "real numbers"),
        ("forward", [np.zeros((1, 3, 32, 48), complex)], {}, "real numbers"),
        ("forward", [[[1, 2], [3]]], {}, "real numbers"),
        ("detect", [None], {}, "not NoneType"),
        ("detect", [PICTURE / 255], {}, "uint8"),
        ("detect", ["absent.png"], {}, "absent.png"),
        ("detect", [PICTURE, 25], {}, "thresh must be a number from 0 to 1"),
        ("detect", [PICTURE, float("nan")], {}, "thresh must be"),
        ("detect", [PICTURE], {"nms": "0.4"}, "nms must be"),
        ("detect", [PICTURE], {"hier": -1}, "hier must be"),
        ("classify", [PICTURE], {}, "is a detector"),
    ],
)
def test_a_detector_refuses(method, arguments, keywords, message, detector):
    with pytest.raises(darkcl.DarkclError, match=message):
        getattr(darkcl.load(*detector), method)(*arguments, **keywords)


def test_a_classifier_refuses(classifier, tmp_path):
    with pytest.raises(darkcl.UsageError, match="has no detection layer"):
        darkcl.load(*classifier).detect(PICTURE)
    with pytest.raises(darkcl.UsageError, match="top must be a whole number from 1"):
        darkcl.load(*classifier).classify(PICTURE, top=0)
    with pytest.raises(darkcl.UsageError, match="its input must be 8x8, not 9x8"):
        darkcl.load(*write_model(tmp_path, net(8, 8) + section("connected")), size=(9, 8))


def test_classes_are_chosen_by_name_or_id(detector):
    network, picture = darkcl.load(*detector, ["cat", "dog", "cat"]), random_picture()
    every = rows_of(network.detect(picture, 0.3))
    assert set(every[:, 0]) == {0, 1, 2}
    for classes, ids in [
        ("dog", [1]),
        (["dog", 0], [0, 1]),
        ("cat", [0, 2]),
        (np.array([2]), [2]),
        ("1", [1]),
        ([], []),
    ]:
        assert_same_boxes(rows_of(network.detect(picture, 0.3, classes=classes)), every[np.isin(every[:, 0], ids)], 0)


@pytest.mark.parametrize(
    ("classes", "message"), [("dgo", "no class 'dgo'"), ([3], "from 0 to 2"), (-1, "from 0 to 2"), ([0.5], "not 0.5")]
)
def test_an_unknown_class_is_refused(detector, classes, message):
    with pytest.raises(darkcl.UsageError, match=message):
        darkcl.load(*detector, ["cat", "dog", "bird"]).detect(random_picture(), classes=classes)


def test_agnostic_suppression_leaves_no_overlap_between_classes(detector):
    network, picture = darkcl.load(*detector), random_picture()

    def largest_overlap(found):
        return max(overlap(found.relative[:index], box).max() for index, box in enumerate(found.relative) if index)

    usual, agnostic = (network.detect(picture, 0.3, agnostic=each) for each in (False, True))
    assert largest_overlap(agnostic) <= 0.45 < largest_overlap(usual)
    assert agnostic.confidence[0] == usual.confidence[0]


def test_a_folder_stands_for_its_model_and_names(detector, tmp_path):
    (tmp_path / "obj.NAMES").write_text("cat\ndog\nbird\n")
    (tmp_path / "._detector.cfg").write_bytes(b"\0")
    network, x = darkcl.load(tmp_path), random_input(1, 3, 32, 48)
    assert (network.names, network.task) == (["cat", "dog", "bird"], "detect")
    assert_close(network.forward(x), darkcl.load(*detector).forward(x), 0)
    (tmp_path / "other.weights").touch()
    with pytest.raises(darkcl.FormatError, match=r"2 \.weights files \(detector.weights, other.weights\)"):
        darkcl.load(tmp_path)
    assert darkcl.load(tmp_path, detector[1]).names == network.names


def test_task_and_repr(classifier, tmp_path):
    assert "task='classify', size=(16, 16), classes=3" in repr(darkcl.load(*classifier))
    assert darkcl.load(*write_model(tmp_path, net() + conv(2))).task is None
