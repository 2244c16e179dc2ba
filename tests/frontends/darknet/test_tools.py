"""`partial`, `average`, `ops` and `speed`."""

import re

import numpy as np
import pytest
from commands import refusal, succeeds
from support import DETECTOR, conv, net, section, write_model

from darkcl.frontends.darknet.weights import Header

FIRST_LAYER = 4 * (8 * 4 + 8 * 27)  # DETECTOR's, in bytes.


@pytest.mark.parametrize(
    ("source", "dialect", "written"),
    [
        (Header(seen=6400), "alexeyab", Header()),
        (Header(0, 1, 0, 6400), "pjreddie", Header(0, 2, 0)),
        (Header(1001, 0, 0, 6400), "alexeyab", Header(1001, 0, 0)),
    ],
)
def test_partial_keeps_the_first_layers_and_zeroes_the_count(source, dialect, written, detector, tmp_path):
    cfg, weights = detector
    numbers = weights.read_bytes()[20:]
    weights.write_bytes(source.pack() + numbers)
    succeeds("-i", 0, "partial", cfg, weights, "a.conv.3", 3, "-dialect", dialect, cwd=tmp_path)
    succeeds("partial", cfg, "a.conv.3", "a.conv.1", 1, "-dialect", dialect, cwd=tmp_path)
    assert (tmp_path / "a.conv.1").read_bytes() == written.pack() + numbers[:FIRST_LAYER]
    assert "is cut short" in refusal("partial", cfg, "a.conv.1", "a.conv.2", 2, cwd=tmp_path)


def test_average(detector, tmp_path):
    files = [write_model(tmp_path, DETECTOR, f"run{seed}", seed)[1] for seed in range(3)]
    files[0].write_bytes(Header(seen=64).pack() + files[0].read_bytes()[20:])
    succeeds("average", detector[0], "mean", *files, cwd=tmp_path)
    assert (tmp_path / "mean").read_bytes()[:20] == Header(seen=64).pack()
    expected = np.mean([np.fromfile(path, "<f4", offset=20) for path in files], axis=0)
    np.testing.assert_allclose(np.fromfile(tmp_path / "mean", "<f4", offset=20), expected, atol=2e-7, rtol=0)


def test_a_refusal_changes_no_file(detector, classifier, tmp_path):
    (cfg, weights), other = detector, classifier[1]
    (tmp_path / "nan").write_bytes(weights.read_bytes()[:-4] + np.float32("nan").tobytes())
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "one of the inputs" in refusal("partial", cfg, weights, weights, 1, cwd=tmp_path)
    assert "has 16 layers" in refusal("partial", cfg, weights, other, 17, cwd=tmp_path)
    assert "cannot write no/out" in refusal("partial", cfg, weights, "no/out", 1, cwd=tmp_path)
    assert "two or more" in refusal("average", cfg, other, weights, cwd=tmp_path)
    assert "bytes, but" in refusal("average", cfg, "out", weights, other, cwd=tmp_path)
    assert "nan holds NaN" in refusal("average", cfg, other, weights, "nan", cwd=tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_ops(tmp_path):
    layers = (
        conv(6, groups=3) + conv(6, 1, xnor=1) + section("maxpool", size=2, stride=2) + section("connected", output=10)
    )
    (tmp_path / "a.cfg").write_text(net(8, 8) + layers)
    assert succeeds("ops", "a.cfg", cwd=tmp_path).lines == [
        f"Floating Point Operations: {2 * 6 * 9 * 8 * 8 + 2 * 6 * 6 * 8 * 8 + 2 * 6 * 4 * 4 * 10}",
        "Floating Point Operations: 0.00 Bn",
    ]


@pytest.mark.parametrize(
    ("dialect", "more"), [("alexeyab", ""), ("pjreddie", "Floating Point Operations: N Bn\nFLOPS: N Bn\n")]
)
def test_speed(dialect, more, classifier, tmp_path):
    printed = succeeds("speed", classifier[0], 3, "-dialect", dialect, cwd=tmp_path).out
    assert re.sub(r"\d+\.\d+", "N", printed) == f"\n3 evals, N Seconds\n{more}Speed: N sec/eval\nSpeed: N Hz\n"
