"""A program written against a release keeps working."""

from pathlib import Path

from public_surface import surface


def test_every_released_name_argument_and_flag_is_still_there():
    released = Path(__file__).with_name("released_surface.txt").read_text().splitlines()
    assert len(released) > 1000
    assert sorted(set(released) - set(surface())) == []
