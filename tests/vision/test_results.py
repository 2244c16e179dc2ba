"""Results as records, as supervision's detections, and as pictures."""

import io
import json
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest
import supervision
from commands import rotated_exif
from PIL import Image
from support import random_picture

import darkcl


def detections(count=2):
    boxes = np.array([[0.5, 0.5, 0.5, 0.25], [0.25, 0.75, 0.5, 0.5]], np.float32)
    scores, classes = np.array([0.75, 0.5], np.float32), np.array([2, 0])
    return darkcl.Detections(boxes[:count], scores[:count], classes[:count], ["größe", "cat"][:count], (200, 80))


def shown(found):
    return np.asarray(Image.open(io.BytesIO(found._repr_png_())))


def test_records_are_plain():
    first = {"class_id": 2, "name": "größe", "confidence": 0.75, "left": 50, "top": 30, "right": 150, "bottom": 50}
    assert json.loads(json.dumps(detections().to_records()))[0] == first
    assert detections(0).to_records() == []
    best = darkcl.Classification(np.array([0.5], np.float32), np.array([3]), ["cat"])
    assert json.dumps(best.to_records()) == '[{"class_id": 3, "name": "cat", "confidence": 0.5}]'


def test_supervision():
    converted = detections().to_supervision()
    assert isinstance(converted, supervision.Detections)
    cat = converted[converted.class_id == 0]
    assert (cat.xyxy.tolist(), cat.confidence.tolist(), list(cat["class_name"])) == ([[0, 40, 100, 80]], [0.5], ["cat"])
    assert detections(0).to_supervision().is_empty()


def test_a_notebook_shows_the_picture_with_its_boxes(detector, photo, tmp_path):
    net, picture = darkcl.load(*detector), random_picture()
    expected = np.asarray(net.detect(picture, 0.7).draw(picture))
    assert (expected != picture).any()
    assert (shown(net.detect(random_picture(), 0.7)) == expected).all()
    given = [photo, picture, Image.fromarray(picture)]
    assert all((shown(found) == expected).all() for found in net.detect(given, 0.7))
    Image.fromarray(picture).save(tmp_path / "turned.jpg", exif=rotated_exif())
    assert [net.detect(tmp_path / "turned.jpg", exif=exif).draw().size for exif in (True, False)] == [
        (40, 60),
        (60, 40),
    ]


def test_results_keep_no_picture_alive(detector):
    net, picture = darkcl.load(*detector), random_picture()
    found, watched = net.detect(picture, 0.7), weakref.ref(picture)
    del picture
    net.detect(random_picture())
    assert watched() is None
    assert shown(found).shape == (40, 60, 3)
    assert pickle.loads(pickle.dumps(found)).to_records() == found.to_records()
    with pytest.raises(darkcl.UsageError, match="pass it to draw"):
        found.draw()


def test_an_int_or_iteration_gives_one_detection():
    found = detections()
    for cat in (found[1], found[-1], found[np.int64(1)], list(found)[1]):
        assert (cat.name, cat.class_id, cat.confidence, cat.xyxy.tolist()) == ("cat", 0, 0.5, [0, 40, 100, 80])
        assert (type(cat.class_id), type(cat.confidence)) == (int, float)
    assert [each.name for each in reversed(found)] == ["cat", "größe"]
    for index in (2, [True], True, "cat", np.ones((2, 1), int)):
        with pytest.raises(IndexError):
            found[index]


@pytest.mark.parametrize(
    ("index", "rows"),
    [(slice(1), [0]), (slice(None, None, -1), [1, 0]), (np.array([False, True]), [1]), ([1, 1], [1, 1]), ([], [])],
)
def test_a_slice_a_mask_or_a_list_gives_detections(index, rows):
    chosen = detections()[index]
    assert chosen.to_records() == [detections().to_records()[row] for row in rows]
    assert (bool(chosen), chosen.xyxy.shape) == (bool(rows), (len(rows), 4))


def test_reprs_say_what_was_found():
    assert repr(detections()[[1, 0, 1]]) == "<Detections in 200x80: 2 'cat', 1 'größe'>"
    assert repr(detections(0)) == "<Detections in 200x80: none>"
    assert repr(detections()[1]) == "Detection('cat', class_id=0, confidence=0.50, xyxy=[0.0, 40.0, 100.0, 80.0])"
    many = darkcl.Classification(np.full(10, 0.1, np.float32), np.arange(10), list("abcdefghij"))
    assert repr(many).startswith("<Classification: 'a' 10.0%, 'b'")
    assert repr(many).endswith("'h' 10.0%, and 2 more classes>")


def test_crops_are_the_boxes_clipped_to_the_picture():
    picture = random_picture(200, 80)
    np.testing.assert_array_equal(detections().crop(picture)[0], picture[30:50, 50:150])
    assert [each.size for each in detections().crop(random_picture(400, 160))] == [(200, 40), (200, 80)]
    odd = np.array([[0, 0, 1, 1], [5, -5, 1, 1], [np.nan] * 4, [0.5, 0.5, 1e30, 1e30]], np.float32)
    found = darkcl.Detections(odd, np.ones(4, np.float32), np.zeros(4, int), ["cat"] * 4, (200, 80))
    assert [each.size for each in found.crop(picture)] == [(100, 40), (1, 1), (1, 1), (200, 80)]
    assert detections(0).crop(picture) == []
    with pytest.raises(darkcl.UsageError, match="pass it to crop"):
        detections().crop()


def test_a_picture_may_be_encoded_bytes_and_a_selection_keeps_it(detector, photo):
    net, data = darkcl.load(*detector), photo.read_bytes()
    expected, reused = net.detect(photo, 0.7), bytearray(data)
    results = [net.detect(data, 0.7), *net.detect([data, reused, memoryview(reused)], 0.7)]
    reused.clear()
    for found in results:
        assert found.names == expected.names != []
        assert found[1:].draw() == expected[1:].draw(photo)
        assert found[:1].crop() == expected.crop(photo)[:1]
    with pytest.raises(darkcl.ImageError, match="picture of 6 bytes: it is not a picture"):
        net.detect(b"<html>")


def drawn(**style):
    return np.asarray(detections()[:1].draw(np.zeros((80, 200, 3), np.uint8), **style))


@pytest.mark.parametrize(
    "red", ["red", "#ff0000", (255, 0, 0), ["red", "blue"], [(0, 0, 9), (0, 9, 0), "red"], {2: "red"}, {"größe": "red"}]
)
def test_line_width_and_colours_can_be_chosen(red):
    expected = np.zeros((80, 200, 3), np.uint8)
    expected[30:51, 50:151, 0] = 255
    expected[33:48, 53:148] = 0
    np.testing.assert_array_equal(drawn(line_width=3, labels=False, colours=red), expected)


def test_labels_can_be_chosen():
    areas = [drawn(**style)[:30].any(axis=2).sum() for style in ({"labels": ["7"]}, {}, {"font_size": 20})]
    assert 0 < areas[0] < areas[1] < areas[2]
    np.testing.assert_array_equal(drawn(labels=[""]), drawn(labels=False))
    np.testing.assert_array_equal(drawn(colours={"dog": "red"}), drawn())
    assert drawn(colours="navy")[:30].min(axis=2).max() > 200  # White text on a dark colour.


@pytest.mark.parametrize(
    "style", [{"line_width": 0}, {"font_size": 1.5}, {"labels": "a"}, {"labels": ["a", "b"]}, {"colours": (1, 2, 300)}]
)
def test_a_bad_style_is_refused(style):
    with pytest.raises(darkcl.UsageError, match=next(iter(style))[:-1]):
        drawn(**style)


def test_track_ids_go_wherever_the_entries_go():
    found, black = replace(detections(), track_id=np.array([7, -1])), np.zeros((80, 200, 3), np.uint8)
    assert ([each.track_id for each in found], detections()[0].track_id) == ([7, -1], None)
    assert [list(record.items())[-1] for record in found[::-1].to_records()] == [("track_id", -1), ("track_id", 7)]
    assert found.to_supervision().tracker_id.tolist() == [7, -1]
    assert found[:1].draw(black) != detections()[:1].draw(black)
    assert found[1:].draw(black) == detections()[1:].draw(black)
