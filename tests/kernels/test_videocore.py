"""What only the Raspberry Pi's kernels have."""

from dataclasses import replace

import numpy as np
import pytest
from absent_devices import TARGETS
from kernel_cases import CASES, conv, inputs_for

from darkcl.device.device import BuildError, open_device
from darkcl.device.target import Family
from darkcl.kernels.launch import launch
from darkcl.kernels.registry import variants
from darkcl.runtime.trial import Trial, small_case, sources

PI = TARGETS["vc4"]


def test_a_quotient_is_exact():
    rng, device = np.random.default_rng(0), open_device()
    b = (2 ** rng.uniform(0, 31, 600)).astype(np.int64)
    multiple = (2 ** rng.uniform(0, 31, 600)).astype(np.int64) // b * b
    a = np.concatenate([multiple, multiple + b - 1, multiple * 0 + (1 << 31)]).clip(max=(1 << 31) - 1)
    pairs = np.stack([a, np.tile(b, 3)], axis=1).astype(np.int32)
    headers = launch("clear_count", PI, {}, 1).source.text.partition("\nkernel ")[0]
    kernel = "kernel void divide(global int *p) { p[2 * ITEM] = quotient(p[2 * ITEM], p[2 * ITEM + 1]); }"
    buffer, got = device.upload(pairs), np.empty_like(pairs)
    device.run(device.bind(device.build(f"{headers}\n{kernel}"), "divide", [buffer], len(pairs), 1, 1, None))
    device.read(buffer, got)
    np.testing.assert_array_equal(got[:, 0], pairs[:, 0] // pairs[:, 1])


def test_a_1x1_convolution_is_not_padded_and_is_checked_on_a_3x3():
    site = conv((1, 1, 1, 4), 16, 1)
    offers = list(variants(site, PI))
    assert [[each.source.name for each in launches] for _, launches in offers] == [["videocore"], ["plain"]]
    for variant, _ in offers:
        checked = small_case(site, variant, PI)[0]
        assert checked.op.window.size == (3, 3) and checked.inputs[0].shape.c > 4 and checked.output.shape.c > 16


def test_candidates_past_the_capacity_are_counted_and_dropped():
    device, whole = open_device(), CASES["decode"]
    arrays, op = inputs_for(whole), replace(whole.op, capacity=5)
    site = replace(whole, op=op, output=replace(whole.output, shape=op.shape()))
    _, launches = next(variants(site, replace(device.target, family=Family.VECTOR)))
    trial = Trial(device, site, arrays)
    got = trial.output(trial.calls(launches, {key: device.build(text) for key, text in sources(launches).items()}))
    expected = op.evaluate(*arrays)
    assert got.view(np.int32)[0, 0, 0, 0] == expected.view(np.int32)[0, 0, 0, 0] > 5
    np.testing.assert_allclose(got[0, 0, 1:], expected[0, 0, 1:], atol=1e-5)


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        ("#define RAGGED 1\n", "", "whole vectors"),
        ("", "float f(float x) { return tanh(x); }", "wrong_on_the_raspberry_pi"),
        ("", "int f(int x) { return mul24(x, x); }", "wrong_on_the_raspberry_pi"),
    ],
)
def test_the_pis_profile_refuses_what_its_compiler_gets_wrong(before, after, reason):
    text = launch("clear_count", PI, {}, 1).source.text
    with pytest.raises(BuildError, match=reason):
        open_device().build(before + text + after)
