"""Lone pictures, and pinned ones, are uploaded from where they are."""

import weakref

import numpy as np
import pytest
from support import random_picture, rows_of

import darkcl
from darkcl.inference.executor import execute_list
from darkcl.inference.upload import _joined
from darkcl.network import predictor_of

PICTURE = random_picture()


@pytest.mark.parametrize(
    "picture",
    [
        np.frombuffer(PICTURE.tobytes(), np.uint8).reshape(PICTURE.shape),
        np.frombuffer(b"x" + PICTURE.tobytes(), np.uint8, offset=1).reshape(PICTURE.shape),
        PICTURE[..., ::-1],
        np.asfortranarray(PICTURE),
        np.broadcast_to(PICTURE[0], PICTURE.shape),
        np.broadcast_to(PICTURE[0], (1, *PICTURE.shape[1:])),
    ],
    ids=["read-only", "unaligned", "reversed", "column-major", "one row repeated", "one row"],
)
def test_how_an_array_is_stored_changes_nothing(detector, picture):
    network = darkcl.load(*detector)
    expected = rows_of(network.detect(picture.copy(), 0.1))
    network.detect(255 - picture)  # Replaces the picture on the device.
    assert len(expected)
    np.testing.assert_array_equal(rows_of(network.detect(picture, 0.1)), expected)


def test_a_picture_is_not_kept_once_it_has_its_result(detector):
    job, picture = predictor_of(darkcl.load(*detector)).detection(), random_picture().copy()
    alive = weakref.ref(picture)
    assert len(list(execute_list(job, [picture]))) == 1
    del picture
    assert alive() is None


@pytest.mark.parametrize(
    ("order", "uploads"), [([0, 1, 2], 1), ([1, 0, 2], 3), ([0, 0, 2], 3), ([0, 1], 2), ([1, 2], 2), ([0, 1, 2] * 2, 6)]
)
def test_only_views_that_fill_an_array_in_order_are_joined(order, uploads):
    whole = np.stack([random_picture(seed=seed) for seed in range(3)])
    pictures = [PICTURE.copy(), PICTURE.copy(), *(whole[index] for index in order)]
    parts = list(_joined(pictures))
    assert len(parts) == 2 + uploads
    assert b"".join(map(bytes, parts)) == b"".join(map(bytes, pictures))
