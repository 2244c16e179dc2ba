"""Tiny nets after one and three updates, against Darknet's own weights, losses and deltas."""

import numpy as np
import pytest
from support import REFERENCE, needs_reference, reference_json
from training_support import numbers, one_update, trainer_for

from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.graph.core import Shape, evaluate, needed
from darkcl.graph.precision import Precision
from darkcl.training.layout import Layout
from darkcl.training.training_graph import TrainingGraph

pytestmark = needs_reference

FOLDER = REFERENCE / "expected" / "training"
INDEX = reference_json("expected/training/index.json")


def batch_of(name):
    return [np.load(FOLDER / name / INDEX[name][key]) for key in ("input", "truth")]


@pytest.mark.parametrize("name", INDEX)
def test_updates(name):
    (x, truths), expected = batch_of(name), INDEX[name]["alexeyab_corrected"]
    trainer = trainer_for(FOLDER / name / "net.cfg", FOLDER / name / "start.weights", truths.shape[1])
    for step in (1, 2, 3):
        assert one_update(trainer, x, truths) == pytest.approx(expected["loss"][step - 1], rel=2e-5)
        assert trainer.hyper.learning_rate(trainer.iteration) == pytest.approx(expected["learning_rate"][step - 1])
        if step != 2:
            path, got = FOLDER / name / f"alexeyab_corrected_step{step}.weights", trainer.weights()
            assert got[:20] == path.read_bytes()[:20]
            print(f"largest difference {abs(numbers(got) - numbers(path)).max():.1e}")
            np.testing.assert_allclose(numbers(got), numbers(path), rtol=0, atol=1e-5)


@pytest.mark.parametrize("name", sorted({path.parent.name for path in FOLDER.glob("*/alexeyab_delta_layer*.npy")}))
def test_heads_deltas(name):
    """These are the NumPy definitions, which every kernel is checked against."""
    (x, truths), model = (
        batch_of(name),
        DarknetModel(read_cfg(FOLDER / name / "net.cfg"), WeightsFile(FOLDER / name / "start.weights")),
    )
    layout, x = Layout(model), x.transpose(0, 2, 3, 1)
    passes = TrainingGraph(model, layout, Shape(*x.shape), truths.shape[1], Precision.FP32)
    given = {
        passes.input: x,
        passes.trainable: layout.trainable.taken_from(numbers(FOLDER / name / "start.weights")),
        passes.objectives.truth: truths[:, None],
        passes.objectives.early: np.array(model.weights.header.seen < 12800),
    }
    deltas = [each.delta for each in passes.objectives.each]
    values = evaluate(needed(passes.nodes, deltas), given)
    layers = [index for index, layer in enumerate(model.native.layers) if layer.head]
    for layer, delta in zip(layers, deltas, strict=True):
        expected = np.load(FOLDER / name / f"alexeyab_delta_layer{layer}.npy")
        np.testing.assert_allclose(values[delta].transpose(0, 3, 1, 2).ravel(), expected.ravel(), rtol=1e-5, atol=1e-5)
