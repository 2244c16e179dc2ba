"""A seeded sweep of every BLAS routine against float64 NumPy, on views that lie among guard values."""

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest

from darkcl import DeviceError, blas
from darkcl.device.device import open_device

TYPES = ["float32", "float16", "float64", "complex64", "complex128"]
TOLERANCE = {"float16": 2e-3, "float32": 2e-5, "complex64": 2e-5, "float64": 1e-13, "complex128": 1e-13}
DEEP = 70_001

# m, n and the depth: nothing, one, primes, one off a tile, and more terms than some drivers' loops reach.
PRODUCT_SIZES = [(0, 3, 2), (3, 2, 0), (1, 1, 1), (7, 5, 3), (37, 41, 43), (65, 129, 17), (2, 3, DEEP)]
LENGTHS = [0, 1, 7, 257, DEEP]


def new_queue(**options):
    context = cl.Context([open_device()._handle])
    queue = cl.CommandQueue(context, **options)
    queue.keeps_alive = context  # On Intel's runtime, a queue does not.
    return queue


class Bench:
    """Makes device arrays of one type, and checks that a routine changed its output alone."""

    def __init__(self, queue, dtype, seed=0):
        self.queue, self.dtype, self.rng = queue, np.dtype(dtype), np.random.default_rng(seed)
        self._made = []
        if self.dtype.char in "dD" and not open_device().target.doubles:
            with pytest.raises(DeviceError, match="no double precision"):
                blas.dot(*[cl_array.empty(queue, 1, dtype)] * 2)
            pytest.skip("this device has no double precision")

    def noise(self, shape):
        values = self.rng.standard_normal(shape)
        return (values + 1j * self.rng.standard_normal(shape) if self.dtype.kind == "c" else values).astype(self.dtype)

    def factor(self):
        return complex(self.rng.normal(), self.rng.normal()) if self.dtype.kind == "c" else float(self.rng.normal())

    def array(self, shape, layout="C", values=None):
        """A device array and its values in double precision. Around them lie NaNs."""
        step, pad, offset = {"C": (1, 0, 0), "F": (1, 0, 0), "padded": (1, 3, 5), "stepped": (-2, 1, 1)}[layout]
        own = shape[:-2] + shape[:-3:-1] if layout == "F" else shape
        outer = (*own[:-1], own[-1] * abs(step) + pad)
        storage = np.full(offset + int(np.prod(outer)) + 16, np.nan, self.dtype)
        view = storage[offset:-16].reshape(outer)[..., : own[-1] * abs(step)][..., ::step]
        view = view.swapaxes(-1, -2) if layout == "F" and len(shape) > 1 else view
        view[...] = self.noise(shape) if values is None else values
        whole = cl_array.to_device(self.queue, storage)
        start = view.ctypes.data - storage.ctypes.data if view.size else 0
        array = cl_array.Array(self.queue, shape, self.dtype, data=whole.base_data, offset=start, strides=view.strides)
        self._made.append((array, whole, storage, view))
        return array, view.astype(np.result_type(self.dtype, np.float64))

    def check(self, *outputs, terms=1, where=...):
        """Each of `outputs` is an array and what it should hold `where`. Every other number must be as it was."""
        cl.wait_for_events([event for array, _ in outputs for event in array.events] or [cl.enqueue_marker(self.queue)])
        for array, whole, storage, view in self._made:
            before = storage.copy()
            storage[:] = whole.get()
            for expected in (expected for output, expected in outputs if output is array):
                self.assert_close(view[where], expected[where], terms)
                view[where] = np.lib.stride_tricks.as_strided(
                    before[array.offset // before.itemsize :], view.shape, view.strides
                )[where]
            assert storage.tobytes() == before.tobytes()
        self._made.clear()

    def assert_close(self, got, expected, terms=1):
        tolerance = TOLERANCE[self.dtype.name]
        np.testing.assert_allclose(
            got, expected, rtol=tolerance, atol=tolerance * max(terms, 1) ** 0.5, equal_nan=False
        )


def transposed(values, trans):
    return values if trans == "N" else values.swapaxes(-1, -2).conj() if trans == "C" else values.swapaxes(-1, -2)


def check_gemm(bench, sizes, layouts, trans="NN", reads_c=True, batch=()):
    m, n, depth = sizes
    a, left = bench.array((*batch, m, depth) if trans[0] == "N" else (*batch, depth, m), layouts[0])
    b, right = bench.array((*batch, depth, n) if trans[1] == "N" else (*batch, n, depth), layouts[1])
    c, old = bench.array((*batch, m, n), layouts[2], None if reads_c else np.nan)
    alpha, beta = bench.factor(), bench.factor() * reads_c
    assert (blas.gemm_batched if batch else blas.gemm)(a, b, c, alpha, beta, *trans) is c
    product = alpha * transposed(left, trans[0]) @ transposed(right, trans[1])
    bench.check((c, product + beta * old if reads_c else product), terms=depth)


def sweep_gemm(bench, every_layout):
    for index, sizes in enumerate(PRODUCT_SIZES):
        check_gemm(bench, sizes, ["padded"] * 3, reads_c=index % 2 == 0)
    check_gemm(bench, (33, 18, 9), ["padded"] * 3, batch=(3,))
    check_gemm(bench, (33, 18, 9), ["padded", "stepped", "stepped"], "CC")
    if every_layout:
        check_gemm(bench, (5, 7, DEEP), "CCC")
    for trans in ("NN", "NT", "CN", "TC") if every_layout else ():
        for sizes in [(37, 41, 43), (136, 72, 200), (264, 520, 1032)]:
            for layouts in ("CCC", "FFF"):
                check_gemm(bench, sizes, layouts, trans, reads_c=layouts == "FFF")


def sweep_vector_products(bench):
    for (m, _, depth), layout in zip([*PRODUCT_SIZES, (264, 1, 136)], ["padded", "C"] * 4, strict=True):
        for trans in "NC":
            a, matrix = bench.array((m, depth) if trans == "N" else (depth, m), layout)
            (x, vector), (y, old) = bench.array((depth,), layout), bench.array((m,), "stepped")
            alpha, beta = bench.factor(), bench.factor()
            blas.gemv(a, x, y, alpha, beta, trans)
            bench.check((y, alpha * transposed(matrix, trans) @ vector + beta * old), terms=depth)
    for m, n, _ in PRODUCT_SIZES[:-1]:
        (x, left), (y, right), (a, old) = bench.array((m,), "stepped"), bench.array((n,)), bench.array((m, n), "padded")
        blas.ger(x, y, a, alpha := bench.factor(), conjugate=m % 2)
        bench.check((a, old + alpha * np.outer(left, right.conj() if m % 2 else right)))


def sweep_vectors(bench):
    for length in LENGTHS:
        for layout in ("C", "stepped"):
            _check_changes(bench, (length,), layout)
            (x, left), (y, right) = bench.array((length,), layout), bench.array((length,))
            sizes = abs(left.real) + abs(left.imag)
            bench.assert_close(blas.dot(x, y).get(), left @ right, length)
            bench.assert_close(blas.dot(x, y, conjugate=True).get(), left.conj() @ right, length)
            bench.assert_close(blas.nrm2(x).get(), np.linalg.norm(left))
            bench.assert_close(blas.asum(x).get(), sizes.sum())
            assert blas.iamax(x).get() == (sizes.argmax() if length else 0)
            bench.check()
    _check_changes(bench, (2, 5, 9), "F")


def _check_changes(bench, shape, layout):
    alpha = bench.factor()
    for routine, expected in [
        (lambda x, y: blas.axpy(x, y, alpha), lambda x, y: (x, y + alpha * x)),
        (lambda x, y: blas.scal(x, alpha), lambda x, y: (alpha * x, y)),
        (blas.copy, lambda x, y: (x, x)),
        (blas.swap, lambda x, y: (y, x)),
    ]:
        (x, left), (y, right) = bench.array(shape, layout), bench.array(shape)
        routine(x, y)
        bench.check(*zip((x, y), expected(left, right), strict=True))
