"""A chain that times out is not mistaken for an FP16 overflow."""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import pytest
from support import assert_close, conv, needs_nvidia, net, oracle, random_input, random_picture, section, write_model

import darkcl
from darkcl.device.device import open_device
from darkcl.graph.core import Shape
from darkcl.graph.expression import COPY
from darkcl.graph.precision import Precision
from darkcl.kernels.chain import kernel
from darkcl.kernels.chain.op import Chain
from darkcl.kernels.chain.probe import PROBE
from darkcl.kernels.launch import OUTPUT, OVERFLOW, Launch, Pointer, Site, Variant, dense
from darkcl.kernels.source import Source
from darkcl.network import predictor_of
from darkcl.runtime import verdicts
from darkcl.runtime.engine import engine_for
from darkcl.runtime.trial import sources

# In a depthwise layer, every work-group of a chain waits for all the others.
LAYERS = conv(8) * 2 + conv(8, groups=8) + conv(8) + conv(8, 1, activation="linear")
DETECTOR = net(12, 8) + LAYERS + section("yolo", anchors="4,6", classes=3, num=1)

FAKE = """kernel void fake(global const float *x, global float *y, int count, global int *flags, int raised) {
    for (int i = 0; i < count; i++) y[i] = x[i];
    for (int i = 0; i < raised; i++) flags[i] = 1;
}"""


@dataclass(frozen=True)
class FakeChain(Variant):
    """Passes its check as a copy. As a chain, it only sets the first `raised` flags."""

    raised: int

    def stand_in(self, site, target):
        return Site(COPY, (dense(0, Shape(1, 1, 1, 4)),), dense(OUTPUT, Shape(1, 1, 1, 4)))

    def launches(self, site, target):
        count, raised = (0, self.raised) if isinstance(site.op, Chain) else (site.output.shape.size, 0)
        arguments = Pointer(site.inputs[0]), Pointer(site.output), count, OVERFLOW, raised
        return [Launch(Source("fake", "fake chain", FAKE), arguments, 1, group=1, whole=True)]


@pytest.fixture
def own_rejections(monkeypatch):
    """The engine forgets, after the test, the kernels that it has stopped choosing and warned about."""

    def begin():
        engine = engine_for(open_device())
        monkeypatch.setattr(engine, "_checked", dict(engine._checked))
        monkeypatch.setattr(engine, "_warned", set())

    return begin


@pytest.fixture
def fake_chains(gpu, monkeypatch, own_rejections):
    def install(raised):
        own_rejections()
        always_small = SimpleNamespace(cycles=lambda site, target: 0)
        monkeypatch.setattr("darkcl.runtime.chaining.chained_for", lambda target: always_small)
        monkeypatch.setattr(kernel, "chained_for", lambda target: FakeChain(raised))

    return install


RUNS = {
    "forward": lambda network: network.forward(random_input(2, 3, 8, 12)),
    "detect": lambda network: [found.confidence for found in network.detect([random_picture()] * 3, thresh=0.01)],
}


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_after_a_time_out_the_layers_run_one_by_one_in_fp16(fake_chains, tmp_path, step_downs, run):
    files = write_model(tmp_path, DETECTOR)
    expected = run(darkcl.load(*files, precision="fp16"))
    fake_chains(raised=2)
    network = darkcl.load(*files, precision="fp16")
    for _ in range(2):
        assert_close(run(network), expected, 0.01)
    (message,) = step_downs()
    assert "timed out" in message and "one by one" in message
    assert predictor_of(network).runner.precision is Precision.FP16


def test_an_overflow_in_a_chain_is_still_an_overflow(fake_chains, tmp_path):
    files, x = write_model(tmp_path, DETECTOR), random_input(2, 3, 8, 12)
    fake_chains(raised=1)
    with pytest.warns(darkcl.DarkclWarning, match="too large for FP16"):
        assert_close(darkcl.load(*files, precision="fp16").forward(x), oracle(*files, x))


class TimesOutInItsCheck(FakeChain):
    def launches(self, site, target):
        arguments = Pointer(site.inputs[0]), Pointer(site.output), 0, OVERFLOW, self.raised
        return [Launch(Source("fake", "fake chain in a check", FAKE), arguments, 1, group=1, whole=True)]


@pytest.mark.parametrize(("raised", "fault", "stored"), [(2, "timed out", False), (0, "differs from NumPy", True)])
def test_a_time_out_in_the_first_check_is_not_stored(own_rejections, raised, fault, stored):
    own_rejections()
    engine, variant = engine_for(open_device()), TimesOutInItsCheck(raised)
    job = verdicts.Job(PROBE, variant, engine.target, sources(variant.launches(PROBE, engine.target)))
    assert fault in engine.check([job], afresh=True)[job.key].fault
    assert (verdicts.recall(job) is not None) == stored


@needs_nvidia
def test_a_real_chain_with_too_many_work_groups_times_out(own_rejections, tmp_path, monkeypatch, step_downs):
    launches = kernel.Chained.launches

    def crowded(self, site, target):
        # Hopper's compute units hold one of these work-groups at a time, and no other's hold more than eight.
        factor = 1 if site.op == PROBE.op else 2 if self.warpgroups == 4 else 9
        return [replace(each, items=each.items * factor) for each in launches(self, site, target)]

    own_rejections()
    monkeypatch.setattr(kernel.Chained, "launches", crowded)
    files, x = write_model(tmp_path, DETECTOR), random_input(2, 3, 8, 12)
    network = darkcl.load(*files, precision="fp16")
    assert_close(network.forward(x), oracle(*files, x), 0.02)
    (message,) = step_downs()
    assert "timed out" in message
    assert predictor_of(network).runner.precision is Precision.FP16
