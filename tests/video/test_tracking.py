"""`detect_video(track=True)` numbers real detections, and otherwise gives what it gives without."""

import io

import pytest
import segno
from PIL import Image
from support import assert_same_boxes, rows_of

import darkcl


def scene(step):
    """Two codes that move in opposite directions. The second is away for three frames."""
    segno.make("darkcl", micro=False).save(png := io.BytesIO(), "png", scale=4)
    picture, code = Image.new("RGB", (480, 360), "#c8bea5"), Image.open(png)
    picture.paste(code, (20 + 12 * step, 20))
    if step not in (5, 6, 7):
        picture.paste(code, (340 - 12 * step, 210))
    return picture


@pytest.mark.parametrize("tile", [False, (300, 300)])
def test_each_object_keeps_its_number(tile):
    network, frames, numbers = darkcl.load("starter"), [scene(step) for step in range(11)], []
    for frame in darkcl.detect_video(network, frames, 0.5, track=True, tile=tile):
        if not tile:
            assert_same_boxes(rows_of(frame.found), rows_of(network.detect(frame.pixels, 0.5)))
        numbers.append(frame.found.track_id[frame.found.xyxy[:, 1].argsort()].tolist())
    upper, lower = numbers[1]
    assert {upper, lower} == {1, 2}
    assert numbers == [[-1, -1], *[[upper, lower]] * 4, *[[upper]] * 3, *[[upper, lower]] * 3]


def test_a_bad_threshold_is_still_refused(detector):
    with pytest.raises(darkcl.UsageError, match="thresh"):
        darkcl.detect_video(darkcl.load(*detector), [], 2, track=True)
