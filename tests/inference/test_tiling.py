"""`detect(tile=...)` runs each tile as `detect` would run its crop, from one upload."""

import io
from dataclasses import replace

import numpy as np
import pytest
import segno
from PIL import Image
from support import assert_same_boxes, random_picture, rows_of

import darkcl
from darkcl.device.device import Device
from darkcl.inference.detection import DetectionJob
from darkcl.vision.tiles import views_of


@pytest.mark.parametrize("small_device", [False, True])
@pytest.mark.parametrize("letterbox", [False, True])
def test_each_tile_gets_the_boxes_of_its_crop(gpu, detector, monkeypatch, letterbox, small_device):
    monkeypatch.setattr("darkcl.inference.predictor.GPU_BATCH", 4)
    network, picture, per_view, uploads = darkcl.load(*detector), random_picture(400, 300), [], []
    network.detect(picture, 0.6, tile=(150, 150))
    suppressed, write, device = DetectionJob._suppressed, Device.write_parts, network._predictor.runner.device
    with monkeypatch.context() as patch:
        if small_device:
            patch.setattr(device, "target", replace(device.target, largest_buffer=picture.size * 2))
        patch.setattr(DetectionJob, "_suppressed", lambda *args: per_view.extend(got := suppressed(*args)) or got)
        patch.setattr(Device, "write_parts", lambda *args: uploads.extend(args[2]) or write(*args))
        network.detect(picture, 0.6, letterbox=letterbox, tile=(150, 150))
    assert small_device or picture.size < sum(each.nbytes for each in uploads) < 1.1 * picture.size
    for found, (x, y, right, bottom) in zip(per_view, views_of((400, 300), (150, 150)), strict=True):
        alone = network.detect(picture[y:bottom, x:right], 0.6, letterbox=letterbox)
        assert len(alone)
        assert_same_boxes(rows_of(found), rows_of(alone))


def test_small_codes_on_the_seams_are_each_found_once():
    network, side = darkcl.load("starter"), 116
    segno.make("darkcl", micro=False).save(png := io.BytesIO(), "png", scale=4)
    scene, code = Image.new("RGB", (1600, 1100), "#c8bea5"), Image.open(png)
    seams = views_of(scene.size, network.size)[1:, 2:]
    centres = np.unique(seams[(seams < scene.size).all(axis=1)], axis=0)[::2]
    centres += np.random.default_rng(0).integers(-30, 30, centres.shape)
    centres = centres[(centres < np.array(scene.size) - side).all(axis=1)]
    for centre in centres:
        scene.paste(code, tuple((centre - side // 2).tolist()))
    found = network.detect(scene, 0.5, tile=True)
    assert len(found) == len(centres) > 2 * len(network.detect(scene, 0.5))
    assert abs(found.relative[:, None, :2] * scene.size - centres).max(axis=2).min(axis=0).max() < 15
    assert found.draw().size == scene.size


@pytest.mark.parametrize("tile", [64, (0, 5), (1, 2, 3), "ab", (1.5, 2)])
def test_a_bad_tile_is_refused(detector, tile):
    with pytest.raises(darkcl.UsageError, match="tile must be"):
        darkcl.load(*detector).detect(random_picture(), tile=tile)
