"""What the tests of `darkcl.dnn` share."""

import numpy as np


def assert_same(got, expected, **tolerance):
    """Types, shapes and values, through any tuples."""
    assert type(got) is type(expected)
    if isinstance(expected, tuple | list):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_same(*pair, **tolerance)
    elif tolerance and np.asarray(expected).dtype.kind == "f":
        np.testing.assert_allclose(got, expected, **tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)
