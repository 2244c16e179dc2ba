"""Steps that are merged into one launch give what they gave apart."""

from dataclasses import replace

import numpy as np
import pytest
from support import assert_close, conv, needs_nvidia, net, oracle, random_input, section, write_model

import darkcl
from darkcl.device.device import open_device
from darkcl.device.target import Target
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.core import Shape, evaluate
from darkcl.graph.ops.conv import Bottleneck, PooledConv
from darkcl.graph.ops.pool import Pool
from darkcl.graph.passes.fusion import fuse
from darkcl.graph.precision import Precision
from darkcl.inference.forward import ForwardPass
from darkcl.kernels.chain.kernel import MOST_INPUTS, chained_for
from darkcl.kernels.chain.layers import Kind, kind_of
from darkcl.kernels.chain.op import Chain
from darkcl.kernels.chain.probe import PROBE
from darkcl.kernels.launch import OUTPUT
from darkcl.kernels.registry import OFFERS, variants
from darkcl.runtime.merging import merge
from darkcl.runtime.placement import place

HOPPER = Target(compute_units=132, largest_group=1024, local_bytes=48 << 10, largest_buffer=1 << 34, ptx=90)

POOLED = net(20, 12) + conv(8) + section("maxpool", size=2, stride=2) + conv(4, 1, activation="linear")

BRANCHING = (
    net(32, 24)
    + conv(16)
    + conv(32, activation="mish")
    + section("route", layers=-1, groups=2, group_id=1)
    + conv(16, 1, activation="swish")
    + conv(16, groups=16)
    + section("shortcut", from_=-2)
    + section("route", layers="-1,1")
    + section("maxpool", size=2, stride=2)
    + conv(72)
    + conv(8, 1)
    + section("upsample", stride=2)
    + section("route", layers="-1,1")
    + conv(21, 1, activation="linear")
)


def excited(width, height):
    """A squeeze-and-excite block, and then a sum that no convolution can take as its residual."""
    gate = section("avgpool") + conv(8, 1, activation="swish") + conv(16, 1, activation="logistic")
    tail = section("scale_channels", from_=-4) + section("shortcut", from_=0, activation="leaky") + conv(8, 1)
    return net(width, height) + conv(16) + conv(16, groups=16) + gate + tail


CHAINED = {"branching": BRANCHING, "squeeze and excite": excited(32, 24)}


def steps_of(files, target, half=True, wanted=()):
    lowered = DarknetModel(read_cfg(files[0]), WeightsFile(files[1])).native
    outputs = [lowered.planar(layer) for layer in (*lowered.results, *(lowered.layers[index] for index in wanted))]
    return lowered, merge(
        place(fuse(lowered.graph.nodes, outputs), outputs, Precision.FP16 if half else Precision.FP32), outputs, target
    )


def ops_of(network, x):
    plan = network._predictor.runner.prepared(ForwardPass, Shape(len(x), *x.shape[2:], x.shape[1]), None).plan
    return [type(stage.step.site.op) for stage in plan.stages]


def test_a_pool_runs_inside_its_convolution(tmp_path):
    files, x = write_model(tmp_path, POOLED), random_input(2, 3, 12, 20)
    network = darkcl.load(*files)
    assert_close(network.forward(x), oracle(*files, x))
    if network._predictor.runner.device.target.family in ("cpu", "gpu"):
        assert PooledConv in ops_of(network, x)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_bottleneck_gives_the_same_bits_merged_or_not(stride, tmp_path, monkeypatch):
    """Whether it is merged depends on the number of cores, and ranks with any number must agree."""
    if open_device().target.family != "cpu":
        pytest.skip("that kernel is for CPUs")
    layers = conv(8, 1) + conv(44, 1) + conv(44, 3, stride, groups=44) + conv(8, 1, activation="linear")
    files = write_model(tmp_path, net(45, 24, 5) + layers + section("shortcut", from_=0) * (stride == 1))
    x, merged, apart = random_input(1, 5, 24, 45), darkcl.load(*files), darkcl.load(*files)
    monkeypatch.setattr("darkcl.kernels.conv.bottleneck._LEAST_ROWS", 1)
    got = merged.forward(x)
    monkeypatch.setattr("darkcl.kernels.conv.bottleneck._LEAST_ROWS", 99)
    np.testing.assert_array_equal(got, apart.forward(x))
    assert Bottleneck in ops_of(merged, x) and Bottleneck not in ops_of(apart, x)
    assert_close(got, oracle(*files, x))


def test_parts_run_when_their_merger_fails(tmp_path, monkeypatch):
    monkeypatch.setattr("darkcl.runtime.merging._best_kind", lambda site, target: object)
    monkeypatch.setitem(OFFERS, PooledConv, ())
    files, x = write_model(tmp_path, POOLED), random_input(2, 3, 12, 20)
    network = darkcl.load(*files)
    assert_close(network.forward(x), oracle(*files, x))
    assert PooledConv not in ops_of(network, x)


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (POOLED.replace("width=20", "width=21"), ()),  # Darknet pools the odd column too.
        (POOLED.replace("leaky", "mish"), ()),  # It does not keep order.
        (POOLED, (0,)),
    ],
)
def test_a_pool_stays_apart_where_merging_would_change_a_value(tmp_path, text, wanted):
    assert any(step.parts for step in steps_of(write_model(tmp_path, POOLED), HOPPER)[1])
    assert not any(step.parts for step in steps_of(write_model(tmp_path, text), HOPPER, wanted=wanted)[1])


def test_a_gpu_takes_a_whole_mean_in_one_launch(gpu, tmp_path):
    files, x = write_model(tmp_path, excited(40, 40)), random_input(2, 3, 40, 40)
    network = darkcl.load(*files)
    assert_close(network.forward(x), oracle(*files, x))
    assert ops_of(network, x).count(Pool) == 1


def test_a_huge_mean_keeps_its_two_launches(tmp_path):
    steps = steps_of(write_model(tmp_path, excited(300, 300)), HOPPER, half=False)[1]
    assert [type(step.site.op) for step in steps].count(Pool) == 2


@pytest.mark.parametrize("text", CHAINED.values(), ids=CHAINED)
def test_a_chain_is_the_network_that_it_replaces(tmp_path, text):
    lowered, (first, chain, _) = steps_of(write_model(tmp_path, text), HOPPER)
    values = evaluate(lowered.graph.nodes, {lowered.input: random_input(1, 24, 32, 3)})
    got = chain.site.op.evaluate(chain.homes[0].constant.load(), values[first.homes[OUTPUT]])
    np.testing.assert_allclose(got, values[lowered.layers[-1].tensor], atol=0.02)


def test_each_link_waits_for_what_it_reads(tmp_path):
    chain = steps_of(write_model(tmp_path, BRANCHING), HOPPER)[1][1]
    _, (launch,) = next(variants(chain.site, HOPPER))
    waits_for = np.reshape(launch.arguments[0].values, (len(chain.parts), -1))[:, 0]
    for index, part in enumerate(chain.parts):
        read = {home for slot, home in part.homes.items() if slot != OUTPUT}
        writers = [earlier for earlier in range(index) if chain.parts[earlier].homes[OUTPUT] in read]
        assert waits_for[index] == max(writers, default=-1)


def test_a_chain_with_too_many_outputs_is_cut(tmp_path):
    later_uses = "".join(section("shortcut", from_=layer, activation="tanh") for layer in range(1, 19))
    files = write_model(tmp_path, net() + conv(8) * 20 + later_uses + conv(8))
    chains = [step for step in steps_of(files, HOPPER)[1] if isinstance(step.site.op, Chain)]
    assert len(chains) > 1
    assert all(len(chain.site.inputs) <= 1 + MOST_INPUTS for chain in chains)


def test_the_probe_takes_every_path_through_the_chain():
    chained, layers = chained_for(HOPPER), PROBE.op.layers
    tilings = [chained._tiling(each, HOPPER) for each in layers if kind_of(each) == Kind.PRODUCT]
    assert set(map(kind_of, layers)) == set(Kind)
    assert {each.splits for each in tilings} == {1, 2, 4}
    assert {each.taps.count for each in tilings} == {1, 3}
    assert {each.columns for each in tilings} == {32, 64}


def test_only_tensor_cores_get_chains(tmp_path):
    files = write_model(tmp_path, BRANCHING)
    assert not any(step.parts for step in steps_of(files, HOPPER, half=False)[1])
    assert not any(step.parts for step in steps_of(files, replace(HOPPER, ptx=0))[1])


@needs_nvidia
@pytest.mark.parametrize("batch", [1, 3, 40])
@pytest.mark.parametrize("text", CHAINED.values(), ids=CHAINED)
def test_a_chain_runs_again_and_again(tmp_path, text, batch):
    files = write_model(tmp_path, text)
    network, inputs = darkcl.load(*files, precision="fp16"), [random_input(batch, 3, 24, 32, seed=s) for s in (0, 1)]
    first = [network.forward(x) for x in inputs]
    assert Chain in ops_of(network, inputs[0])
    for x, got in zip(inputs, first, strict=True):
        assert_close(got, oracle(*files, x), 0.02)
    for turn in range(200):  # A link that did not wait would read the other input's values.
        assert_close(network.forward(inputs[turn % 2]), first[turn % 2], 0)
