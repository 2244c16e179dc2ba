"""Every kind of kernel that the device is offered gives NumPy's answer, twice alike, and touches nothing else."""

from dataclasses import replace

import integer_cases
import pytest
from absent_devices import HOPPER
from kernel_cases import CASES as CORE_CASES
from kernel_cases import MERGED_CASES, SEPARABLE_CASES, SUB_GROUP_CASES, conv, in_half
from kernel_checks import check_variants, posing_as
from layer_kernel_cases import CASES as LAYER_CASES
from support import needs_nvidia

from darkcl.device.device import open_device
from darkcl.device.target import Family
from darkcl.graph.activations import named
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.integer import IntegerConv
from darkcl.kernels.chain.layers import can_chain
from darkcl.kernels.chain.probe import PROBE
from darkcl.kernels.conv import sub_groups, tensor_pipeline
from darkcl.kernels.integer.conv import IntegerPipeline
from darkcl.kernels.registry import OFFERS, variants

CASES = CORE_CASES | LAYER_CASES


@pytest.mark.parametrize("family", [Family.CPU, Family.GPU, Family.VECTOR])
@pytest.mark.parametrize("name", CASES)
def test_variants(name, family):
    check_variants(CASES[name], posing_as(family))


@pytest.mark.parametrize("name", [name for name, site in CASES.items() if in_half(site)])
def test_variants_on_halves(name):
    check_variants(in_half(CASES[name]), posing_as(Family.GPU))


@pytest.mark.parametrize("family", [Family.CPU, Family.GPU])
@pytest.mark.parametrize("name", MERGED_CASES)
def test_merged_variants(name, family):
    check_variants(MERGED_CASES[name], posing_as(family))


@pytest.mark.parametrize("width", [4, 8, 16])
@pytest.mark.parametrize("name", SEPARABLE_CASES)
def test_separable_variants(name, width):
    check_variants(SEPARABLE_CASES[name], replace(posing_as(Family.CPU), vector_width=width, compute_units=1))


@pytest.mark.parametrize("form", [replace, in_half], ids=["floats", "halves"])
@pytest.mark.parametrize("name", SUB_GROUP_CASES)
def test_sub_groups(name, form, monkeypatch):
    site, target = form(SUB_GROUP_CASES[name]), posing_as(Family.GPU)
    if target.platform == "Intel(R) OpenCL":  # Its CPU runtime has the sub-groups of its GPUs.
        target = replace(target, instructions=frozenset(["intel-sub-groups"]))
    if not any(sub_groups.offer(site, target)):
        pytest.skip("this needs Intel's or AMD's driver")
    monkeypatch.setitem(OFFERS, Conv, (sub_groups.offer,))
    check_variants(site, target)


def test_winograd_in_one_launch_with_many_blocks_of_tiles():
    if not (target := open_device().target).is_pocl or target.family != Family.CPU:
        pytest.skip("that kernel is for CPUs, on PoCL")
    check_variants(conv((2, 13, 18, 20), 21, residual=True, offset=5, activation=named("leaky")), target)


@pytest.mark.parametrize("width", [4, 16])
@pytest.mark.parametrize(
    "name", ["conv 3x3 ragged, unaligned, residual", "conv depthwise 3x3", "conv first", "to planar"]
)
def test_other_processors_vector_widths(name, width):
    check_variants(CASES[name], replace(posing_as(Family.CPU), vector_width=width))


TENSOR_CORE_CASES = {
    **{name: in_half(site) for name, site in CASES.items() if name.startswith("conv")},
    "conv first, pooled": in_half(MERGED_CASES["conv first, pooled"]),
    "chain": PROBE,
}


@needs_nvidia
@pytest.mark.parametrize("generation", [75, 80, 90])
@pytest.mark.parametrize("name", TENSOR_CORE_CASES)
def test_each_generation_of_tensor_cores(name, generation):
    target = open_device().target
    check_variants(TENSOR_CORE_CASES[name], replace(target, ptx=min(generation, target.ptx)))


PIPELINE_CASES = {
    "3x3, residual": conv((3, 23, 26, 64), 128, residual=True, activation=named("mish")),
    "3x3 ragged, unpadded": conv((2, 19, 21, 20), 141, pad=0, residual=True, offset=8),
    "3x3, padded twice": conv((2, 19, 21, 32), 32, pad=2),
    "3x3 stride 2": conv((3, 37, 42, 32), 64, stride=2, activation=named("leaky")),
    "5x5 stride 2, upsampled": conv((2, 31, 33, 8), 72, 5, 2, upsample=2),
    "dilated": conv((2, 21, 23, 16), 64, dilation=3),
    "1x1": conv((3, 23, 26, 128), 256, 1),
}


@needs_nvidia
@pytest.mark.parametrize("name", PIPELINE_CASES)
def test_pipelines_whose_work_groups_take_many_tiles(name, monkeypatch):
    site, target = in_half(PIPELINE_CASES[name]), replace(open_device().target, compute_units=2)
    pipelines = [*tensor_pipeline.offer_faster(site, target), *tensor_pipeline.offer_slower(site, target)]
    if not pipelines:
        pytest.skip("this needs Hopper")
    for pipeline in pipelines:
        monkeypatch.setitem(OFFERS, Conv, (lambda *_, only=pipeline: [only],))
        check_variants(site, target)


@needs_nvidia
@pytest.mark.parametrize(("size", "stride", "filters"), [(3, 1, 128), (3, 1, 27), (3, 2, 64), (1, 1, 128)])
def test_pipelines_of_bytes(size, stride, filters, monkeypatch):
    site = integer_cases.conv((3, 37, 42, 80), filters, size, stride, entries=256, add=integer_cases.ADD)
    target = replace(open_device().target, compute_units=2)
    if target.ptx != HOPPER.ptx:
        pytest.skip("this needs Hopper")
    for pipeline in (each for each in tensor_pipeline.PIPELINES if each.taps in (1, -(-size // stride))):
        monkeypatch.setitem(OFFERS, IntegerConv, (lambda *_, only=pipeline: [IntegerPipeline(only)],))
        check_variants(site, target)


def test_only_large_layers_get_a_pipeline():
    def best(batch):
        return next(variants(in_half(conv((batch, 13, 13, 512), 512)), HOPPER))[0]

    assert (type(best(1)).__name__, best(32).taps) == ("Wgmma", 3)


@pytest.mark.parametrize(("size", "offered"), [(15, True), (16, False)])
def test_a_window_too_large_for_the_masks_gets_no_tensor_cores(size, offered):
    site = in_half(conv((1, 20, 20, 8), 8, size))
    assert any(variant.risky for variant, _ in variants(site, HOPPER)) == can_chain(site) == offered


def test_only_layers_too_small_to_fill_a_gpu_get_the_sliced_kernel():
    def best(side):
        return type(next(variants(conv((1, side, side, 256), 256, 1), HOPPER))[0]).__name__

    assert (best(10), best(160)) == ("Sliced", "Tiled")
