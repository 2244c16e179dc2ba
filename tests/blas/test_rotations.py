"""Plane rotations have their defining properties, and the reference BLAS's conventions."""

import numpy as np
import pytest
from blas_cases import TYPES, Bench, new_queue

from darkcl import blas


@pytest.fixture(scope="module")
def queue():
    return new_queue()


@pytest.mark.parametrize("dtype", TYPES)
def test_sweep_of_rotations(queue, dtype):
    bench = Bench(queue, dtype)
    for shape, layout in [((0,), "C"), ((1,), "C"), ((257,), "stepped"), ((3, 5), "F")]:
        (x, left), (y, right), c, s = bench.array(shape, layout), bench.array(shape), 0.6, bench.factor()
        blas.rot(x, y, c, s)
        bench.check((x, c * left + s * right), (y, c * right - np.conj(s) * left))

    (a, first), (b, second) = bench.array((9,), "stepped"), bench.array((9,), "padded")
    c, s = (each.get() for each in blas.rotg(a, b))
    assert c.dtype == np.finfo(dtype).dtype
    bench.assert_close(c**2 + abs(s) ** 2, 1)
    bench.assert_close(c * second - s.conj() * first, 0, 4)
    z = second if bench.dtype.kind == "c" else np.where(abs(first) > abs(second), s, 1 / c)
    bench.check((a, c * first + s * second), (b, z))


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ((3, 4), (5, 1 / 0.6, 0.6, 0.8)),
        ((-4, 3), (-5, -0.6, 0.8, -0.6)),
        ((0, 0), (0, 0, 1, 0)),
        ((0, -2), (-2, 1, 0, 1)),
        ((-2, 0), (-2, 0, 1, 0)),
        ((3e30, 4e30), (5e30, 1 / 0.6, 0.6, 0.8)),
        ((4e-30, 3e-30), (5e-30, 0.6, 0.8, 0.6)),
    ],
)
def test_rotg_gives_r_z_c_and_s(given, expected):
    a, b = (np.array(value, np.float32) for value in given)
    c, s = blas.rotg(a, b)
    np.testing.assert_allclose([a, b, c, s], expected, rtol=1e-5)


def matrix_of(param):
    flag, h11, h21, h12, h22 = param
    return np.array(
        {-2: np.eye(2), -1: [[h11, h12], [h21, h22]], 0: [[1, h12], [h21, 1]], 1: [[h11, 1], [-1, h22]]}[flag]
    )


# d1, d2, x1 and y1, and the flag that they give.
MODIFIED = [((2, 1, 3, 1), 0), ((1, 2, 1, 3), 1), ((2, -1, 3, 1), 0), ((1, 2, 3, 0), -2), ((1, 2, 0, 3), 1)]
MODIFIED += [((1e-9, 2e-9, 3, 1), -1), ((4e10, 2e-2, 1e-5, 10), -1)]


@pytest.mark.parametrize(("given", "flag"), MODIFIED)
def test_sweep_of_float32_modified_rotations(queue, given, flag):
    d1, d2, x1, y1 = (np.array(value, np.float32) for value in given)
    param = blas.rotmg(d1, d2, x1, y1, np.full(5, np.nan, np.float32))
    h = matrix_of(param)
    assert (param[0], np.isnan(param).sum()) == (flag, {-2: 4, -1: 0}.get(flag, 2))
    np.testing.assert_allclose(h @ given[2:], [x1, 0], atol=1e-5 * (abs(h) @ given[2:]).max())
    kept = (h.T @ np.diag([d1, d2]) @ h) / np.sqrt(abs(np.outer(given[:2], given[:2])))
    np.testing.assert_allclose(kept, np.diag(np.sign(given[:2])), atol=1e-5)

    bench = Bench(queue, "float32")
    (x, left), (y, right) = bench.array((7,), "stepped"), bench.array((7,))
    blas.rotm(x, y, bench.array((5,), "padded", param)[0])
    bench.check(*zip((x, y), h @ [left, right], strict=True), terms=(h**2).sum())


def test_rotmg_gives_zeros_where_there_is_no_rotation():
    d1, d2, x1, y1 = np.float32([[-1, 1], [1, -2], [1, 1], [1, 1]])
    np.testing.assert_array_equal(blas.rotmg(d1, d2, x1, y1).T, [[-1, 0, 0, 0, 0]] * 2)
    np.testing.assert_array_equal([d1, d2, x1], 0)
