"""The symmetric, Hermitian, triangular, banded and packed routines give NumPy's answers for the full matrices.

Whatever a routine should not read holds NaN, and whatever it should not write is compared bit for bit.
"""

from functools import partial
from itertools import cycle, product

import numpy as np
import pytest
from blas_cases import DEEP, TYPES, Bench, new_queue, transposed

from darkcl import UsageError, blas
from darkcl.blas import steps, views
from darkcl.kernels.blas.ops import Product

FLAGS = (False, True)


@pytest.fixture(scope="module")
def queue():
    return new_queue()


@pytest.fixture(params=TYPES)
def bench(queue, request):
    return Bench(queue, request.param)


def band_mask(rows, columns, below, above):
    return np.triu(np.tril(np.ones((rows, columns), bool), above), -below)


def triangle_mask(n, lower, others=None):
    others = n if others is None else others
    return band_mask(n, n, others * lower, others * (not lower))


def in_band_storage(matrix, below, above):
    stored = np.full((below + above + 1, matrix.shape[1]), np.nan, matrix.dtype)
    rows, columns = np.nonzero(band_mask(*matrix.shape, below, above))
    stored[above + rows - columns, columns] = matrix[rows, columns]
    return stored


def stored_as(storage, matrix, lower):
    """`storage` is "full", "packed", or the number of diagonals in a band beside the main one."""
    mask = triangle_mask(len(matrix), lower)
    if storage == "full":
        return np.where(mask, matrix, np.nan)
    if storage == "packed":
        return matrix.T[mask.T]
    return in_band_storage(matrix, storage * lower, storage * (not lower))


def structured(bench, n, storage, lower, kind, layout):
    """A device array, and the full matrix that it stands for. A triangular one is far from singular."""
    others = storage if isinstance(storage, int) else n
    scale = 1 / (1 + min(n, others)) if kind in ("triangular", "unit") else 1
    values = (bench.noise((n, n)) * scale + 2 * np.eye(n)).astype(bench.dtype)
    strict = np.where(triangle_mask(n, lower, others) & ~np.eye(n, dtype=bool), values, 0).astype(np.complex128)
    diagonal = {"unit": np.ones(n), "hermitian": values.diagonal().real}.get(kind, values.diagonal())
    full = strict + np.diag(diagonal) + {"symmetric": strict.T, "hermitian": strict.T.conj()}.get(kind, 0)
    if kind == "unit":
        np.fill_diagonal(values, np.nan)
    if kind == "hermitian" and bench.dtype.kind == "c":
        np.fill_diagonal(values.imag, np.nan)
    stored = stored_as(storage, values, lower)
    return bench.array(stored.shape, layout, stored)[0], full if bench.dtype.kind == "c" else full.real


def routine(names, storage):
    return getattr(blas, names.split()[{"full": 0, "packed": 1}.get(storage, 2)])


def kinds(bench):
    return ["symmetric", "hermitian"] if bench.dtype.kind == "c" else ["symmetric"]


def in_turn(*choices):
    """Every combination of the choices, each with the next of the layouts."""
    return zip(product(*choices), cycle(["padded", "F", "stepped", "C", "F"]), strict=False)


def test_sweep_of_banded_products(bench):
    shapes = [(1, 1, 0, 0), (9, 5, 2, 1), (5, 9, 0, 3), (4, 6, 7, 8), (40, 7, 1, 0), (0, 3, 1, 1)]
    for ((m, n, below, above), trans), layout in in_turn(shapes, "NTC"):
        full = np.where(band_mask(m, n, below, above), bench.noise((m, n)), 0)
        a, _ = bench.array((below + above + 1, n), layout, in_band_storage(full, below, above))
        full, alpha, beta = transposed(full, trans), bench.factor(), bench.factor()
        (x, vector), (y, old) = bench.array(full.shape[1:], "stepped"), bench.array(full.shape[:1], layout)
        assert blas.gbmv(a, x, y, alpha, beta, trans, below=below, rows=m) is y
        bench.check((y, alpha * (full @ vector) + beta * old), terms=below + above)


def test_sweep_of_symmetric_matrices_times_vectors(bench):
    for (kind, storage, lower, n), layout in in_turn(kinds(bench), ["full", "packed", 0, 3], FLAGS, [1, 2, 19]):
        a, full = structured(bench, n, storage, lower, kind, layout)
        (x, vector), (y, old) = bench.array((n,), layout), bench.array((n,), "stepped")
        multiply = routine("symv spmv sbmv" if kind == "symmetric" else "hemv hpmv hbmv", storage)
        alpha, beta = bench.factor(), bench.factor()
        assert multiply(a, x, y, alpha, beta, lower=lower) is y
        bench.check((y, alpha * full @ vector + beta * old), terms=n)


def test_sweep_of_triangular_matrices_and_vectors(bench):
    """Past 64 rows or diagonals, a solve has several blocks."""
    shapes = [(1, "full"), (9, 0), (9, 2), (3, 5), (9, "packed"), (70, "full"), (133, "packed"), (133, 65)]
    for ((n, storage), lower, (trans, kind)), layout in in_turn(shapes, FLAGS, [("N", "triangular"), ("C", "unit")]):
        for names in ("trmv tpmv tbmv", "trsv tpsv tbsv"):
            (a, full), (x, vector) = structured(bench, n, storage, lower, kind, layout), bench.array((n,), layout)
            assert routine(names, storage)(a, x, lower=lower, trans=trans, unit=kind == "unit") is x
            full = transposed(full, trans)
            bench.check((x, full @ vector if "trmv" in names else np.linalg.solve(full, vector)), terms=4)


@pytest.mark.parametrize("lower", FLAGS)
def test_a_band_that_is_longer_than_some_drivers_loops(queue, lower):
    bench, signs = Bench(queue, "float32"), np.float32([[1], [-1]] if lower else [[-1], [1]])
    (a, _), (x, _) = bench.array((2, DEEP), "F", signs), bench.array((DEEP,), "C", 1)
    blas.tbsv(a, x, lower=lower)
    bench.check((x, np.arange(1, DEEP + 1)[:: 1 if lower else -1]))


def check_update(bench, call, term, beta, storage, lower, kind, layout, terms=1):
    """`call(c)` must add the matrix `term` to beta times one triangle."""
    n, mask = len(term), triangle_mask(len(term), lower)
    values = bench.noise((n, n))
    old = values.astype(term.dtype)
    if kind == "hermitian":
        np.fill_diagonal(old, old.diagonal().real)
        np.fill_diagonal(values.imag, np.nan)
    values[mask & (beta == 0)] = np.nan
    expected = term + beta * old
    if storage == "packed":
        values, expected, mask = values.T[mask.T], expected.T[mask.T], ...
    c, _ = bench.array(values.shape, layout, values)
    assert call(c) is c
    bench.check((c, expected), terms=terms, where=mask)


def test_sweep_of_updates_by_vectors(bench):
    for (kind, storage, lower, n, both), layout in in_turn(kinds(bench), ["full", "packed"], FLAGS, [1, 13], FLAGS):
        (x, left), (y, right) = bench.array((n,), "stepped"), bench.array((n,), layout)
        alpha, mirror = bench.factor(), "T" if kind == "symmetric" else "C"
        alpha = alpha.real if kind == "hermitian" and not both else alpha
        term = alpha * left[:, None] @ transposed((right if both else left)[:, None], mirror)
        names = [["syr spr", "syr2 spr2"], ["her hpr", "her2 hpr2"]][kind == "hermitian"][both]
        call = partial(routine(names, storage), *[x, y][: 1 + both], alpha=alpha, lower=lower)
        check_update(bench, call, term + both * transposed(term, mirror), 1, storage, lower, kind, layout, 4)


def check_rank_update(bench, n, depth, kind, lower, flips, both, layout, beta):
    mirror = "T" if kind == "symmetric" else "C"
    (a, left), (b, right) = (bench.array((depth, n) if flips else (n, depth), "padded") for _ in "ab")
    left, right = (transposed(each, mirror if flips else "N") for each in (left, right if both else left))
    alpha = bench.factor().real if kind == "hermitian" and not both else bench.factor()
    term, update = alpha * left @ transposed(right, mirror), [blas.syrk, blas.syr2k, blas.herk, blas.her2k]
    options = {"alpha": alpha, "beta": beta, "lower": lower, "trans": flips}
    call = partial(update[2 * (kind == "hermitian") + both], *[a, b][: 1 + both], **options)
    check_update(bench, call, term + both * transposed(term, mirror), beta, "full", lower, kind, layout, 4 * depth)


def test_sweep_of_updates_by_matrices(bench):
    betas = cycle([0, 0.5, 1, 0, -2, 2])  # With a depth of 0, a beta of 1 would do nothing.
    for (kind, lower, flips, both, sizes), layout in in_turn(kinds(bench), FLAGS, FLAGS, FLAGS, [(33, 9), (3, 0)]):
        check_rank_update(bench, *sizes, kind, lower, flips, both, layout, next(betas))


def test_sweep_of_symmetric_products(bench):
    for (kind, lower, right, shape), layout in in_turn(kinds(bench), FLAGS, FLAGS, [(33, 35), (5, 1), (1, 1)]):
        (a, full), (b, other) = structured(bench, shape[right], "full", lower, kind, layout), bench.array(shape, layout)
        (c, old), alpha, beta = bench.array(shape, layout), bench.factor(), bench.factor()
        multiply = blas.symm if kind == "symmetric" else blas.hemm
        assert multiply(a, b, c, alpha, beta, lower=lower, right=right) is c
        bench.check((c, alpha * (other @ full if right else full @ other) + beta * old), terms=35)


def check_triangular(bench, call, shape, lower, trans, kind, right, layout):
    (a, full), (b, old) = structured(bench, shape[right], "full", lower, kind, layout), bench.array(shape, layout)
    alpha = bench.factor()
    assert call(a, b, alpha, lower=lower, trans=trans, unit=kind == "unit", right=right) is b
    full = transposed(np.linalg.inv(full) if call is blas.trsm else full, trans)
    bench.check((b, alpha * (old @ full if right else full @ old)), terms=4)


@pytest.mark.parametrize("call", [blas.trmm, blas.trsm])
def test_sweep_of_triangular_matrices(bench, call):
    forms = [("N", "triangular"), ("T", "unit"), ("C", "triangular")]
    for (lower, (trans, kind), right), layout in in_turn(FLAGS, forms, FLAGS):
        check_triangular(bench, call, (33, 35), lower, trans, kind, right, layout)
    for (lower, shape), layout in in_turn(FLAGS, [(1, 1), (1, 3), (0, 2), (161 if call is blas.trsm else 7, 35)]):
        check_triangular(bench, call, shape, lower, "N", "triangular", False, layout)


@pytest.mark.parametrize("lower", FLAGS)
def test_large_triangles_are_multiplied_in_strips(queue, lower, monkeypatch):
    monkeypatch.setattr(steps, "_LEAST_STRIP", 64)
    assert len(steps._strips(163)) == 2
    bench = Bench(queue, "float32")
    check_triangular(bench, blas.trmm, (163, 35), lower, "N", "triangular", False, "padded")
    check_rank_update(bench, 163, 9, "symmetric", lower, False, False, "padded", 0.5)


def test_numpy_arrays_and_new_outputs():
    a = np.random.default_rng(0).standard_normal((5, 3)).astype(np.float32)
    x, gram = a[:, 0], a @ a.T
    np.testing.assert_allclose(blas.syrk(a), np.triu(gram), atol=1e-5)
    np.testing.assert_allclose(blas.syr(x, lower=True), np.tril(np.outer(x, x)), atol=1e-5)
    np.testing.assert_allclose(blas.spr(x), np.outer(x, x)[np.tril_indices(5)], atol=1e-5)
    np.testing.assert_allclose(blas.symv(np.triu(gram), x), gram @ x, atol=1e-5)
    np.testing.assert_allclose(blas.gbmv(a[:1], a[1], below=0), a[0] * a[1], atol=1e-5)
    c = np.full((5, 5), 7, np.float32)
    np.testing.assert_allclose(blas.syrk(a, c), np.where(triangle_mask(5, False), gram, 7), atol=1e-5)
    factor = np.linalg.cholesky(gram + np.eye(5, dtype=np.float32))
    np.testing.assert_allclose(factor @ blas.trsm(factor, a.copy(), lower=True), a, atol=1e-5)


def test_with_alpha_0_no_input_is_read():
    nans, ones = np.full((3, 3), np.nan, np.float32), np.ones((3, 3), np.float32)
    for call in (blas.trmm, blas.trsm):
        np.testing.assert_array_equal(call(nans, nans.copy(), 0), 0)
    np.testing.assert_array_equal(blas.symm(nans, nans, ones.copy(), 0, 2), 2)
    np.testing.assert_array_equal(blas.syr2k(nans, nans, ones.copy(), 0, 2), ones + np.triu(ones))
    np.testing.assert_array_equal(blas.syr2(nans[0], nans[1], ones.copy(), 0), ones)


def test_a_solve_is_stable_for_an_ill_conditioned_matrix():
    """Inverting its diagonal blocks would leave a large residual."""
    rng = np.random.default_rng(1)
    a = (np.tril(rng.standard_normal((161, 161)), -1) / 2 + np.eye(161)).astype(np.float32)
    b = (a.astype(float) @ rng.standard_normal((161, 35))).astype(np.float32)
    x = blas.trsm(a, b.copy(), lower=True).astype(float)
    assert np.linalg.cond(a[:64, :64]) > 1e3
    assert (abs(a @ x - b) / (abs(a) @ abs(x))).max() < 2e-6


def test_the_work_of_level_3_is_in_a_few_products():
    a, b, c = (views.matrix(slot, "float32", 4096, 4096, 4096, 1, 0) for slot in range(3))
    triangle, symmetric = views.triangular(a, True, False), views.symmetric(c, True, False)
    for call, operands, most_steps, most_work in [
        (steps.multiply, (symmetric, a, b), 2, 1),
        (steps.rank_update, (a, symmetric), 5, 0.625),
        (steps.rank_2_update, (a, b, symmetric), 2, 1),
        (steps.multiply_in_place, (triangle, b), 6, 0.625),
        (steps.solve, (triangle, b), 127, 0.5),
    ]:
        work = steps.steps_of(call, operands, False, False)
        assert len(work) <= most_steps
        assert sum(step.op.operations() for step in work if isinstance(step.op, Product)) <= most_work * 2 * 4096**3


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


BAD_CALLS = {
    "lower must be True or False, not 'U'": lambda: blas.symv(ones(2, 2), ones(2), lower="U"),
    "unit must be True or False": lambda: blas.trsm(ones(2, 2), ones(2, 3), unit="N"),
    "each option must be": lambda: blas.trmv(ones(2, 2), ones(2), trans=["T"]),
    r"a must have the shape \(3, 3\)": lambda: blas.symm(ones(2, 2), ones(2, 3), right=True),
    r"a must have the shape \(6,\)": lambda: blas.tpsv(ones(5), ones(3)),
    r"a must have the shape \(1, 3\)": lambda: blas.sbmv(ones(0, 3), ones(3)),
    r"b must have the shape \(2, 3\)": lambda: blas.syr2k(ones(2, 3), ones(3, 2)),
    "below must be a whole number": lambda: blas.gbmv(ones(2, 3), ones(3), below=2),
    "rows must be a whole number": lambda: blas.gbmv(ones(2, 3), ones(3), below=0, rows=-1),
    "alpha must be a real number": lambda: blas.her(ones(2, dtype=np.complex64), alpha=1j),
    "beta must be a real number": lambda: blas.herk(ones(1, 1, dtype=np.complex64), beta=1j),
    "\"C\", not 'T'": lambda: blas.herk(ones(2, 2, dtype=np.complex64), trans="T"),
    "c must be given": lambda: blas.syrk(ones(2, 2), beta=1),
    "b is written, so it must not overlap a": lambda: blas.trsm(both := ones(2, 2), both),
    "needs real arrays": lambda: blas.rotm(*ones(3, 5, dtype=np.complex64)),
    "c must be a real number": lambda: blas.rot(*ones(2, 5, dtype=np.complex64), 1j, 0),
}


@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_calls_are_refused(message):
    with pytest.raises(UsageError, match=message):
        BAD_CALLS[message]()
