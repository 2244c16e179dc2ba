"""Every gradient rule against finite differences, by the NumPy definitions in double precision."""

import numpy as np
import pytest
from support import conv, needs_nvidia, net, section, write_model
from training_support import numbers, trainer_for

from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.activations import ACTIVATIONS
from darkcl.graph.autodiff.derivatives import derivative
from darkcl.graph.core import Shape, evaluate, needed
from darkcl.graph.expression import apply, operand
from darkcl.graph.precision import Precision
from darkcl.training.layout import Layout
from darkcl.training.training_graph import TrainingGraph

_SMOOTH = {"activation": "tanh"}

LAYERS = {
    "3x3": conv(5, **_SMOOTH),
    "stride 2": conv(5, stride=2),
    "stride 3 past the window": conv(5, 2, 3, pad=0),
    "5x5 stride 2": conv(3, 5, 2),
    "1x1 stride 2": conv(3, 1, 2),
    "even window": conv(3, 4),
    "unpadded": conv(3, pad=0),
    "padded past the window": conv(3, 1, pad=0, padding=2),
    "two strides": conv(3, stride_x=2, stride_y=1),
    "dilated": conv(3, dilation=2),
    "dilated, stride 2": conv(3, stride=2, dilation=2),
    "grouped": conv(6, groups=2),
    "depthwise, stride 2": conv(4, stride=2, groups=4),
    "flipped": conv(3, flipped=1),
    "shared": conv(4, **_SMOOTH) + conv(4, share_index=1),
    "antialiased": conv(3, stride=2, antialiasing=1),
    "coordconv": conv(5, coordconv=1),
    "channel softmax": conv(3, activation="normalize_channels_softmax"),
    "connected": section("connected", output=5, **_SMOOTH) + section("connected", output=3, activation="linear"),
    "deconvolutional": section("deconvolutional", filters=3, size=3, stride=2, **_SMOOTH),
    "maxpool": section("maxpool", size=2, stride=2),
    "overlapping maxpools": section("maxpool", size=3, stride=1) + section("maxpool", size=5, stride=2),
    "maxpool by depth": section("maxpool", maxpool_depth=1, out_channels=3),
    "avgpool": section("avgpool"),
    "local_avgpool": section("local_avgpool", size=3, stride=2),
    "upsample": section("upsample", stride=2, scale=0.5),
    "downsample": section("upsample", stride=-2),
    "reorg": section("reorg", stride=2),
    "reorg3d": section("reorg3d", stride=2),
    "crop": section("crop", crop_width=3, crop_height=4),
    "route of a part": section("route", layers=-1, groups=2, group_id=1),
    "routes": section("route", layers=-1, groups=2, group_id=0) + conv(3) + section("route", layers="-1,0,-1,1"),
    "shortcut": conv(4, **_SMOOTH) + section("shortcut", from_=0, activation="leaky"),
    "shortcut between sizes": conv(6, stride=2, **_SMOOTH) + section("shortcut", from_=0),
    "scaled shortcut": conv(3, **_SMOOTH) + section("shortcut", from_=0, alpha=0.5, beta=2, activation="mish"),
    "sam": conv(4, activation="logistic") + section("sam", from_=0),
    "scale_channels": section("avgpool") + conv(4, 1, activation="logistic") + section("scale_channels", from_=0),
    "scale_wh": conv(1, activation="logistic") + section("scale_channels", from_=0, scale_wh=1),
    "dropout": section("dropout", probability=0.4),
    "normalization": section("normalization", size=3, alpha=0.1),
    "l2norm": section("l2norm"),
}


class Oracle:
    """A net's loss and deltas by NumPy."""

    def __init__(self, cfg, weights, pictures, dtype=np.float64):
        model, rng = DarknetModel(read_cfg(cfg), WeightsFile(weights)), np.random.default_rng(0)
        layout, shape = Layout(model), model.input_shape._replace(n=pictures)
        self.passes, self.store = TrainingGraph(model, layout, shape, 0, Precision.FP32), layout.trainable
        self.trainable = layout.trainable.taken_from(numbers(weights)).astype(dtype)
        self.x, self.truth = rng.normal(size=shape).astype(dtype), rng.random(self.passes.objectives.truth.shape)

    def values(self, trainable, outputs):
        passes = self.passes
        given = {
            passes.input: self.x,
            passes.trainable: trainable,
            passes.objectives.truth: self.truth,
            passes.seed: np.arange(len(self.x)),
        }
        return evaluate(needed(passes.nodes, outputs), given)

    def deltas(self):
        return self.values(self.trainable, [self.passes.deltas])[self.passes.deltas].ravel()

    def loss(self, trainable):
        last = self.passes.lowered.results[0].tensor
        output = self.values(trainable, [last])[last]
        if self.passes.lowered.results[0].type == "softmax":
            return -(self.truth * np.log(output)).sum()
        return np.square(self.truth - output).sum() / 2

    def check(self, tolerance):
        """Along a random direction in each array."""
        deltas, rng = self.deltas(), np.random.default_rng(1)
        for entry in self.store.entries:
            way, count = np.zeros_like(self.trainable), len(entry.places())
            way[entry.part.start :][:count] = rng.normal(size=count)
            slope = (self.loss(self.trainable + 1e-7 * way) - self.loss(self.trainable - 1e-7 * way)) / 2e-7
            size = np.linalg.norm(deltas[entry.part.start :][:count])
            assert size > 0
            assert abs(-deltas @ way - slope) < tolerance * size


@pytest.mark.parametrize(("width", "height"), [(8, 6), (7, 9)])
@pytest.mark.parametrize("name", LAYERS)
def test_a_layers_gradient(name, width, height, tmp_path):
    if width % 2 and name in ("reorg", "reorg3d", "downsample", "shortcut between sizes"):
        width, height = 4, 8
    text = net(width, height) + conv(4, **_SMOOTH) + LAYERS[name] + section("cost")
    Oracle(*write_model(tmp_path, text), 2).check(1e-5)


def test_batch_norms_gradient(tmp_path):
    """Darknet's is off by about one part in the number of pixels, which is 32,768 here."""
    layers = conv(4, activation="swish", batch_normalize=1) + conv(3, activation="mish", batch_normalize=1)
    Oracle(*write_model(tmp_path, net(64, 64) + layers + section("cost")), 8).check(3e-4)


def test_the_softmax_losss_gradient(tmp_path):
    oracle = Oracle(*write_model(tmp_path, net(4, 4) + conv(3, **_SMOOTH) + section("softmax")), 2)
    oracle.truth /= oracle.truth.sum(axis=3, keepdims=True)
    oracle.check(1e-5)


@pytest.mark.parametrize("name", [*ACTIVATIONS, "log", "sqrt"])
def test_an_activations_derivative(name):
    expr = ACTIVATIONS[name](operand(0)) if name in ACTIVATIONS else apply(name, operand(0) + 31)
    x = np.random.default_rng(0).uniform(-1, 1, 400) * np.repeat([2, 7, 30, 30], 100)
    slope = (expr.evaluate([x + 1e-7]) - expr.evaluate([x - 1e-7])) / 2e-7
    np.testing.assert_allclose(np.broadcast_to(derivative(expr).evaluate([x]), x.shape), slope, atol=1e-5)


_WIDE = (
    net(40, 24, batch=6, max_batches=1)
    + conv(32, stride=2, activation="swish", batch_normalize=1)
    + conv(64, stride=2, activation="swish", batch_normalize=1)
    + conv(128, activation="swish", batch_normalize=1)
    + section("route", layers=-1, groups=2, group_id=1)
    + conv(64, activation="swish", batch_normalize=1)
    + section("route", layers="-1,2")
    + section("local_avgpool", size=2, stride=2)
    + conv(21, 1, activation="linear")
    + section("cost")
)


@needs_nvidia
@pytest.mark.parametrize(("half", "tolerance"), [(False, 1e-4), (True, 1e-2)])
def test_a_wide_nets_deltas_on_the_device(half, tolerance, tmp_path):
    files = write_model(tmp_path, _WIDE)
    oracle, trainer = Oracle(*files, 6, np.float32), trainer_for(*files, half=half)
    trainer.device.write(trainer.input, oracle.x.transpose(0, 3, 1, 2))
    trainer.begin(Shape(*oracle.x.shape), oracle.truth.transpose(0, 3, 1, 2).reshape(6, -1))
    trainer.finish()
    assert trainer.conclude()[0] == pytest.approx(2 * oracle.loss(oracle.trainable) / 6, rel=tolerance)
    got, expected = np.empty_like(oracle.trainable), oracle.deltas()
    trainer.device.read(trainer.optimizer.deltas, got)
    for entry in oracle.store.entries:
        own = slice(entry.part.start, entry.part.start + entry.part.seen_as.size)
        assert np.linalg.norm(got[own] - expected[own]) < tolerance * np.linalg.norm(expected[own])
