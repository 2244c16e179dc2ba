"""Results as records, as supervision's detections, and as pictures."""

import io
import json
import pickle
import weakref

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
