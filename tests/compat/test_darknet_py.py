"""`darkcl.darknet` gives what AlexeyAB's darknet.py gives."""

import gc

import numpy as np
import pytest
from support import (
    REFERENCE,
    assert_same_boxes,
    darknet_rows,
    model_files,
    needs_reference,
    random_picture,
    reference_json,
    rows_of,
)

import darkcl
from darkcl import darknet

NAMES = ["cat", "größe", "bird"]


@pytest.fixture
def data(tmp_path):
    (tmp_path / "obj.names").write_text("\r\n".join(NAMES), encoding="utf-8")
    (tmp_path / "obj.data").write_text("classes = 3\nnames = obj.names\n")
    return tmp_path / "obj.data"


@pytest.fixture
def network(detector, data):
    return darknet.load_network(str(detector[0]), str(data), str(detector[1]))[0]


def image_of(pixels):
    image = darknet.make_image(*pixels.shape[1::-1], 3)
    darknet.copy_image_from_bytes(image, pixels.tobytes())
    return image


def boxes_of(network, image, names, thresh, letter):
    """Rows of (class, confidence, x, y, w, h), through the lower-level calls."""
    (darknet.predict_image_letterbox if letter else darknet.predict_image)(network, image)
    count = darknet.pointer(darknet.c_int(0))
    detections = darknet.get_network_boxes(network, image.w, image.h, thresh, 0.5, None, 1, count, letter)
    gc.collect()  # The detections must own their memory.
    darknet.do_nms_sort(detections, count[0], len(names), 0.45)
    found = darknet.remove_negatives(detections, names, count[0])
    darknet.free_detections(detections, count[0])
    return [[names.index(name), score, *box] for name, score, box in found]


@needs_reference
@pytest.mark.parametrize("name", ["bccd-region", "yoloface-50k"])  # darknet.py ignores the others' nms_kind.
def test_real_darknets_boxes(name):
    cfg, weights, names = model_files(name)
    network, names = darknet.load_net_custom(bytes(cfg), bytes(weights), 0, 1), names.read_text().split()
    for picture, expected in reference_json(f"expected/detections/{name}.json")["results"].items():
        image = darknet.load_image(bytes(REFERENCE / picture), 0, 0)
        for letter, mode in enumerate(["stretch", "letterbox"]):
            assert_same_boxes(boxes_of(network, image, names, 0.25, letter), darknet_rows(expected[mode]["pillow"]))


def test_detect_image_gives_text_in_percent_and_pixels(detector, data):
    network, names, colours = darknet.load_network(detector[0], data, detector[1], batch_size=1)
    assert names == list(colours) == NAMES
    assert (darknet.network_width(network), darknet.network_height(network)) == (48, 32)
    found = darknet.detect_image(network, names, image_of(random_picture()), thresh=0.6)
    assert [confidence for _, confidence, _ in found] == sorted(str(round(float(c), 2)) for _, c, _ in found)
    rows = [
        [names.index(name), float(percent) / 100, *np.divide(box, (60, 40, 60, 40))] for name, percent, box in found
    ]
    assert len(rows) > 3
    assert_same_boxes(rows, rows_of(darkcl.load(*detector).detect(random_picture(), 0.6)), 2e-4)

    older = darknet.detect_image(network, darknet.load_meta(bytes(data)), image_of(random_picture()), 0.6)
    assert sorted(darknet.decode_detection((name.decode(), *rest) for name, *rest in older)) == sorted(found)
    assert older == sorted(older, key=lambda each: -each[1])


@pytest.mark.parametrize("letter", [0, 1])
def test_the_lower_level(network, detector, letter):
    picture = random_picture(50, 70)
    expected = darkcl.load(*detector).detect(picture, 0.6, letterbox=bool(letter))
    assert_same_boxes(boxes_of(network, image_of(picture), NAMES, 0.6, letter), rows_of(expected), 2e-4)


def test_a_batch_in_the_callers_memory(network):
    pictures = [random_picture(48, 32, seed) for seed in range(2)]
    planes = np.ascontiguousarray(np.transpose(pictures, (0, 3, 1, 2)), np.float32) / 255
    images = darknet.IMAGE(48, 32, 3, planes.ctypes.data_as(darknet.POINTER(darknet.c_float)))
    batch = darknet.network_predict_batch(network, images, 2, 48, 32, 0.6, 0.5, None, 1, 0)
    gc.collect()
    for pair, picture in zip(batch, pictures, strict=True):
        darknet.do_nms_sort(pair.dets, pair.num, 3, 0.45)
        rows = [[NAMES.index(name), p, *box] for name, p, box in darknet.remove_negatives(pair.dets, NAMES, pair.num)]
        assert_same_boxes(rows, boxes_of(network, image_of(picture), NAMES, 0.6, 0))


def test_suppression_by_objectness_crosses_classes():
    from darkcl.compat.darknet.boxes import as_detections

    rows = np.array([[5, 5, 4, 4, 0.5, 0.5, 0], [5, 6, 4, 4, 0.75, 0, 0.25], [20, 5, 4, 4, 0.5, 0.5, 0]], np.float32)
    darknet.do_nms_obj(detections := as_detections(rows), 3, 2, 0.45)
    assert darknet.remove_negatives(detections, "ab", 3) == [("b", 0.25, (5, 6, 4, 4)), ("a", 0.5, (20, 5, 4, 4))]


def test_a_classifiers_scores(classifier):
    picture = random_picture(16, 16)
    scores = darknet.predict_image(darknet.load_net(*classifier, 0), image_of(picture))
    best = darkcl.load(*classifier).classify(picture)
    np.testing.assert_allclose([scores[index] for index in best.class_id], best.confidence, atol=1e-5)


def test_printing_and_drawing(capsys):
    found, picture = [("cat", "87.5", (30.0, 30.0, 20.0, 10.0))], np.zeros((40, 60, 3), np.uint8)
    darknet.print_detections(found, coordinates=True)
    assert (
        capsys.readouterr().out == "\nObjects:\ncat: 87.5%    (left_x: 30   top_y:  30   width:   20   height:  10)\n"
    )
    assert darknet.bbox2points(found[0][2]) == (20, 25, 40, 35)
    assert darknet.draw_boxes(found, picture, {"cat": (1, 2, 200)}) is picture
    assert picture[[25, 35, 30], [20, 40, 30]].tolist() == [[1, 2, 200], [1, 2, 200], [0, 0, 0]]
    assert picture[:22].any()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda net: darknet.copy_image_from_bytes(darknet.make_image(4, 4, 3), bytes(47)), "48 bytes, not 47"),
        (lambda net: darknet.detect_image(net, NAMES, random_picture()), "IMAGE from make_image"),
        (lambda net: darknet.predict_image(net, darknet.make_image(48, 32, 1)), "takes 48 x 32 x 3, not 48 x 32 x 1"),
        (lambda net: darknet.get_network_boxes(net, 1, 1, 0.5, 0.5, None, 0, None, 0), "call predict_image"),
        (lambda net: darknet.load_image(b"gone.jpg", 0, 0), "cannot read the picture gone.jpg"),
        (lambda net: darknet.make_image(0, 4, 3), "not 0 x 4 x 3"),
        (
            lambda net: darknet.network_predict_batch(
                net, darknet.make_image(48, 32, 3), 2, 1, 1, 0.5, 0.5, None, 0, 0
            ),
            "too small for 2",
        ),
    ],
)
def test_mistakes_are_named(network, mistake, message):
    with pytest.raises(darkcl.DarkclError, match=message):
        mistake(network)
