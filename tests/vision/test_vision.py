"""Decoding, resizing, suppression and drawing, on the host."""

from dataclasses import replace

import numpy as np
import pytest
from commands import rotated_exif
from PIL import Image, ImageOps
from support import REFERENCE, needs_reference, net, random_picture, section

import darkcl
from darkcl import Detections, ImageError, UsageError
from darkcl.vision import box_tree, drawing, nms
from darkcl.vision.geometry import fit
from darkcl.vision.images import is_rotated, to_pixels
from darkcl.vision.nms import suppress

GREY = random_picture()[..., 0]


@pytest.mark.parametrize(
    ("image", "suffix"),
    [
        (Image.fromarray(GREY), "png"),
        (Image.fromarray(GREY).convert("LA"), "png"),
        (Image.fromarray(GREY).convert("P"), "gif"),
        (Image.fromarray(GREY).convert("RGBA"), "png"),
        (Image.fromarray(GREY).convert("CMYK"), "tiff"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "png"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "tiff"),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "pgm"),
        (Image.fromarray(GREY.astype(np.float32) / 255), "tiff"),
    ],
    ids=lambda value: getattr(value, "mode", value),
)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_kind_of_picture_becomes_the_networks_channels(image, suffix, channels, tmp_path):
    image.save(tmp_path / f"a.{suffix}")
    misnamed = (tmp_path / f"a.{suffix}").rename(tmp_path / "a.jpg")
    np.testing.assert_array_equal(to_pixels(misnamed, channels), np.dstack([GREY] * channels))


@pytest.mark.parametrize(("orientation", "turns"), [(0, 0), (1, 0), (3, 2), (6, -1), (8, 1)])
def test_exif_rotation_is_applied_unless_it_is_turned_off(orientation, turns, tmp_path):
    Image.fromarray(random_picture()).save(tmp_path / "a.png", exif=rotated_exif(orientation))
    np.testing.assert_array_equal(to_pixels(tmp_path / "a.png"), np.rot90(random_picture(), turns))
    np.testing.assert_array_equal(to_pixels(tmp_path / "a.png", exif=False), random_picture())


@pytest.mark.parametrize("suffix", ["jpg", "tiff", "webp"])
def test_every_orientation_is_applied_once(suffix, tmp_path):
    for orientation in range(1, 9):
        Image.fromarray(random_picture()).save(path := tmp_path / f"a.{suffix}", exif=rotated_exif(orientation))
        with Image.open(path) as image:
            np.testing.assert_array_equal(to_pixels(path), ImageOps.exif_transpose(image))
        assert is_rotated(path) == (orientation > 1)


def test_a_damaged_exif_block_does_not_spoil_the_picture(tmp_path):
    Image.fromarray(random_picture()).save(tmp_path / "a.png", exif=b"Exif\0\0nonsense")
    np.testing.assert_array_equal(to_pixels(tmp_path / "a.png"), random_picture())


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_an_unreadable_picture_is_named(photo, tmp_path):
    (tmp_path / "cut.png").write_bytes(photo.read_bytes()[:2000])
    (tmp_path / "page.jpg").write_text("<html>")
    (tmp_path / "huge.pgm").write_text("P5 12000 12000 255\n")
    for name, why in {"cut.png": "truncated", "page.jpg": "not a picture", "huge.pgm": "limit", "no.png": "No"}.items():
        with pytest.raises(ImageError, match=f"{name}: .*{why}"):
            to_pixels(tmp_path / name)


@pytest.mark.parametrize("given", [np.zeros((4, 4, 3)), np.zeros((3, 8, 8), np.uint8), 7, None])
def test_what_is_no_picture_is_refused(given):
    with pytest.raises(UsageError, match="a picture"):
        to_pixels(given)


def network_input(picture, width, height, mode, folder):
    """What the device hands to the first layer."""
    (folder / "same.cfg").write_text(net(width, height) + section("maxpool", size=1, stride=1))
    same = darkcl.load(folder / "same.cfg")
    return replace(same._predictor.classification(), mode=mode).scores([to_pixels(picture)]).reshape(3, height, width)


@needs_reference
@pytest.mark.parametrize("picture", ["tall", "wide"])
@pytest.mark.parametrize("mode", ["stretch", "letterbox"])
@pytest.mark.parametrize(("width", "height"), [(32, 32), (80, 48)])
def test_the_resize_is_darknets(picture, mode, width, height, tmp_path):
    folder = REFERENCE / "expected/preprocess"
    expected = np.load(folder / f"{picture}_{mode}_{width}x{height}.npy").reshape(3, height, width)
    got = network_input(folder / f"{picture}.png", width, height, mode, tmp_path)
    np.testing.assert_allclose(got, expected, atol=1e-6, rtol=0)


def test_the_resize_joins_corner_to_corner_and_a_letterbox_is_grey(tmp_path):
    ramp = np.tile(np.array([0, 255], np.uint8), (4, 1))
    stretched = network_input(ramp, 32, 32, "stretch", tmp_path)
    np.testing.assert_allclose(stretched[0, 5], np.linspace(0, 1, 32), atol=1e-6)
    boxed = network_input(ramp, 32, 32, "letterbox", tmp_path)
    np.testing.assert_allclose(boxed[0, 5], [*[0.5] * 8, *np.linspace(0, 1, 16), *[0.5] * 8], atol=1e-6)


def test_a_letterboxed_box_returns_to_the_picture():
    boxes = fit((200, 100), (64, 64), "letterbox").to_picture(np.array([[0.5, 0.375, 0.5, 0.25]], np.float32))
    assert boxes.tolist() == [[0.5, 0.25, 0.5, 0.5]]


def plain_closeness(a, b, power):
    lows, highs = np.array([a[:2] - a[2:] / 2, b[:2] - b[2:] / 2]), np.array([a[:2] + a[2:] / 2, b[:2] + b[2:] / 2])
    both = (highs.min(0) - lows.max(0)).clip(0).prod()
    penalty = (((a[:2] - b[:2]) ** 2).sum() / ((highs.max(0) - lows.min(0)) ** 2).sum()) ** power if power else 0
    return both / (a[2:].prod() + b[2:].prod() - both) - penalty


@pytest.mark.parametrize("power", [None, 0.6, 1.0])
@pytest.mark.parametrize("count", [0, 1, 2, 40, 300])
def test_suppression_agrees_with_the_plain_algorithm(count, power):
    rng = np.random.default_rng(count)
    boxes = rng.uniform(0.2, 0.6, (count, 4)).astype(np.float32)
    scores, classes = rng.random(count, np.float32).round(2), rng.integers(0, 2, count)
    kept = []
    for index in np.argsort(-scores, kind="stable"):
        rivals = [other for other in kept if classes[other] == classes[index]]
        if all(plain_closeness(boxes[other], boxes[index], power) <= 0.45 for other in rivals):
            kept.append(index)
    assert suppress(boxes, scores, classes, 0.45, power).tolist() == kept
    assert len(suppress(boxes, scores, classes, 0, power)) == count


def crowd(kind, dtype, count=1200):
    rng = np.random.default_rng(0)
    centres, sizes = rng.random((count, 2)), np.exp(rng.normal(-3, 1, (count, 2)))
    boxes = np.hstack([centres, sizes])
    if kind == "ties":
        boxes = (boxes * 8).round()
    elif kind == "below rounding":
        boxes = np.hstack([1 + centres * 1e-6, sizes * 1e-5])
    elif kind == "impossible":
        boxes[rng.integers(0, count, 400), rng.integers(0, 4, 400)] = rng.choice([np.nan, np.inf, 0, -0.1, 1e30], 400)
    elif kind == "empty":
        boxes[:, 2] = 0
    return boxes.astype(dtype), rng.random(count, np.float32).round(2), rng.choice(3, count, p=[0.4, 0.05, 0.55])


@pytest.mark.parametrize("kind", ["usual", "ties", "below rounding", "impossible", "empty"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_searching_a_tree_suppresses_exactly_as_comparing_all_pairs(kind, dtype, monkeypatch):
    given = crowd(kind, dtype)
    settings = [(0.01, None), (0.25, None), (0.45, 0.6), (0.2, 1.0), (1, None)]
    expected = [suppress(*given, *each).tolist() for each in settings]
    monkeypatch.setattr(nms, "_MANY_BOXES", 100)
    monkeypatch.setattr(nms, "_SEARCH_STEP", 64)
    assert [suppress(*given, *each).tolist() for each in settings] == expected


def test_a_crowd_of_boxes_is_not_compared_pair_by_pair(monkeypatch):
    count, compared, iou, bound = 20_000, [], nms._iou, box_tree._may_overlap
    monkeypatch.setattr(nms, "_iou", lambda *given: compared.append((got := iou(*given)).size) or got)
    monkeypatch.setattr(box_tree, "_may_overlap", lambda *given: compared.append((got := bound(*given)).size) or got)
    boxes, scores, classes = crowd("usual", np.float32, count)
    assert len(suppress(boxes * np.float32([1, 1, 0.1, 0.1]), scores, classes * 0, 0.45)) > 0.9 * count
    assert sum(compared) < 500 * count


def drawn(box, name="cat", size=(200, 100), channels=3):
    found = Detections(np.array([box], np.float32), np.array([0.9], np.float32), np.array([1]), [name], size)
    return np.asarray(drawing.draw(np.zeros((size[1], size[0], channels), np.uint8), found))


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_box_is_drawn_in_its_place_under_its_label(channels):
    pixels = drawn([0.5, 0.5, 0.5, 0.5], channels=channels)
    coloured = (pixels == drawing.class_colour(1)).all(axis=2)
    assert np.flatnonzero(coloured[50]).tolist() == [50, 150]
    assert np.flatnonzero(coloured[:, 140]).tolist() == [25, 75]
    assert 0.5 < coloured[14:25, 52:85].mean() < 0.95


@pytest.mark.parametrize("box", [[0.5, 0.5, 1e30, 1e30], [0, 0, 0, 0], [5, -5, 1, 1], [np.nan] * 4])
@pytest.mark.parametrize("size", [(1, 1), (200, 100)])
def test_any_box_can_be_drawn(box, size):
    assert drawn(box, "two\nlines", size).any()


def test_a_dont_show_class_is_not_drawn():
    assert not drawn([0.5, 0.5, 0.5, 0.5], "dont_show cat").any()


def test_a_name_that_no_font_has_is_still_legible(monkeypatch):
    monkeypatch.setattr(drawing, "_font_for", lambda text: "" if text.isascii() else None)
    for name, shown in {"señal": "senal", "汽车": "class 1"}.items():
        np.testing.assert_array_equal(drawn([0.5] * 4, name), drawn([0.5] * 4, shown))
