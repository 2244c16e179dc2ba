"""The rules of updating that the reference runs do not reach, against their formulas."""

import hashlib
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from support import conv, needs_nvidia, net, random_input, section, write_model
from training_support import detector, numbers, one_update, saved, trainer_for, write_training_set

import darkcl
from darkcl.device.device import open_device
from darkcl.errors import DarkclWarning
from darkcl.frontends.darknet.cfg import parse_cfg, read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.graph.core import Shape
from darkcl.graph.precision import Precision
from darkcl.training.checkpoints import read_state
from darkcl.training.history import History
from darkcl.training.hyperparameters import Hyperparameters
from darkcl.training.initialization import initial_weights
from darkcl.training.layout import Layout
from darkcl.training.objectives import UNKNOWN
from darkcl.training.optimizer import _MAX_EARLY_UPDATE
from darkcl.training.training_graph import TrainingGraph

X, TRUTH = random_input(4, 3, 8, 8), np.eye(3, dtype=np.float32)[[0, 1, 2, 0]]
FIRST = 4 + 4 * 27  # The numbers of the first layer: its biases, then its weights.


def classifier(folder, first=None, second=None, half=False, **keys):
    layers = (
        conv(4, **first or {})
        + conv(3, 1, activation="linear", **second or {})
        + section("avgpool")
        + section("softmax")
    )
    cfg, weights = write_model(folder, net(8, 8, batch=4, **{"max_batches": 9, **keys}) + layers)
    return trainer_for(cfg, weights, half=half), numbers(weights)


@pytest.mark.parametrize(
    ("keys", "rates"),
    [
        ({"policy": "step", "step": 3, "scale": 0.5}, {2: 1, 3: 0.5, 7: 0.25}),
        ({"policy": "steps", "steps": "-1,5,9", "scales": "0.1,10,0.5"}, {1: 0.1, 5: 1, 9: 0.5}),
        ({"policy": "exp", "gamma": 0.5}, {1: 0.5, 3: 0.125}),
        ({"policy": "poly", "power": 2, "burn_in": 4}, {2: 0.25, 50: 0.25, 100: 0}),
        ({"policy": "sigmoid", "gamma": 100, "step": 10}, {1: 1, 10: 0.5, 99: 0}),
        ({"policy": "sgdr", "sgdr_cycle": 10, "learning_rate_min": 0.2}, {5: 0.6, 10: 0.2, 20: 0.6, 30: 0.2, 50: 0.6}),
        ({"policy": "sgdr", "sgdr_cycle": 10, "sgdr_mult": 1, "learning_rate_min": 0}, {5: 0.5, 20: 0, 95: 0.5}),
    ],
)
def test_policies(keys, rates):
    text = net(batch=2, max_batches=100, learning_rate=1, **keys) + conv(1)
    hyper = Hyperparameters(parse_cfg(text.splitlines(), "net.cfg")[0])
    assert {iteration: hyper.learning_rate(iteration) for iteration in rates} == pytest.approx(rates, abs=1e-9)


def test_adam(tmp_path):
    trainer, _ = classifier(tmp_path, adam=1, B1=0.8, B2=0.9, eps=1e-4, decay=0.01, learning_rate=0.02)
    optimizer, store = trainer.optimizer, trainer.layout.trainable
    decay = store.by_block([4 * 0.01 * entry.is_weights for entry in store.entries]).repeat(256)
    expected, mean, square = optimizer.read(optimizer.trainable), 0, 0
    for step in (1, 2, 3):
        one_update(trainer, X, TRUTH)
        delta = optimizer.read(optimizer.part_deltas) - decay * expected
        mean, square = 0.8 * mean + 0.2 * delta, 0.9 * square + 0.1 * delta**2
        expected += 0.02 * mean / (1 - 0.8**step) / (np.sqrt(square / (1 - 0.9**step)) + 1e-4)
        np.testing.assert_allclose(optimizer.read(optimizer.trainable), expected, atol=1e-6)


def test_the_average_starts_half_way_and_replaces_the_weights_before_the_end(tmp_path):
    trainer, _ = classifier(tmp_path, ema_alpha=0.75, max_batches=2004, learning_rate=0.1)
    twin, _ = classifier(tmp_path, learning_rate=0.1)
    trainer.seen, history = 4 * 1000, []
    for _ in range(4):
        one_update(trainer, X, TRUTH), one_update(twin, X, TRUTH)
        history.append(numbers(twin.weights()))
    expected = 0.75 * (0.75 * history[1] + 0.25 * history[2]) + 0.25 * history[3]
    assert abs(expected - history[3]).max() > 1e-3
    for averaged in (True, False):
        np.testing.assert_allclose(numbers(trainer.weights(averaged)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("first", "second", "shares"),
    [
        ({"learning_rate": 0.5}, {}, (0.5, 1)),
        ({"dont_update": 1}, {}, (0, 1)),
        ({"burnin_update": 2}, {}, (0, 1)),
        ({"train_only_bn": 1}, {}, (0, 1)),
        ({"onlyforward": 1}, {}, (0, 1)),
        ({}, {"stopbackward": 5}, (0, 0)),
    ],
)
def test_a_layers_own_keys(tmp_path, first, second, shares):
    moves = []
    for keys in ((None, None), (first, second)):
        trainer, start = classifier(tmp_path, *keys, learning_rate=0.1, decay=0, burn_in=1)
        one_update(trainer, X, TRUTH)
        moves.append(numbers(trainer.weights()) - start)
    assert abs(moves[0][:FIRST]).max() > 1e-3
    np.testing.assert_allclose(moves[1], moves[0] * np.repeat(shares, [FIRST, len(start) - FIRST]), atol=1e-6)


def test_a_trees_truths(tmp_path):
    (tmp_path / "five.tree").write_text("animal -1\nplant -1\ncat 0\ndog 0\nfern 1\n")
    layers = conv(5, 1, activation="linear") + section("avgpool") + section("softmax", tree="five.tree")
    model = DarknetModel(read_cfg(write_model(tmp_path, net(8, 8) + layers)[0]))
    passes = TrainingGraph(model, Layout(model), Shape(2, 8, 8, 3), 0, Precision.FP32)
    truths = passes.objectives.truths(np.eye(5, dtype=np.float32)[[3, 1]])
    assert truths.reshape(2, 5).tolist() == [[1, 0, 0, 1, UNKNOWN], [0, 1, UNKNOWN, UNKNOWN, UNKNOWN]]


def test_a_long_history_is_thinned_evenly():
    history = History()
    for iteration in range(1, 50_001):
        history.add_loss(iteration, 1.0)
    assert len(history.losses) < 4100
    assert np.diff([0, *(at for at, _ in history.losses)]).max() < 100


@needs_nvidia
def test_an_overflow_in_half_precision_skips_the_update(tmp_path):
    trainer, start = classifier(tmp_path, half=True)
    trainer.loss_scale = 2.0**30
    assert np.isfinite(one_update(trainer, X, TRUTH))
    assert (trainer.loss_scale, numbers(trainer.weights()).tolist()) == (2.0**29, start.tolist())
    trainer.loss_scale = 64.0
    one_update(trainer, X, TRUTH)
    assert 0 < abs(numbers(trainer.weights()) - start).max() < 0.01


@pytest.mark.parametrize("burn_in", [0, 1, 1000])
def test_only_a_short_burn_in_clips_an_update(tmp_path, burn_in):
    cfg = detector(conv(4), learning_rate=1, burn_in=burn_in, power=0)
    trainer = trainer_for(*(files := write_model(tmp_path, cfg)), most_boxes=1)
    one_update(trainer, random_input(4, 3, 32, 32), np.zeros((4, 1, 5), np.float32))
    moved = np.linalg.norm(numbers(trainer.weights()) - numbers(files[1]))
    assert moved == pytest.approx(_MAX_EARLY_UPDATE, rel=1e-4) if burn_in == 1 else moved > 100


def test_a_forward_pass_that_overflows_half_precision_is_repeated_in_float(tmp_path, monkeypatch):
    monkeypatch.setattr("darkcl.training.trainer.Family", Mock(GPU=open_device().target.family))
    write_training_set(tmp_path)
    monkeypatch.chdir(tmp_path)
    start = initial_weights(DarknetModel(read_cfg("obj.cfg")), None, False, 0)
    huge = numbers(start).copy()
    huge[16 : 16 + 4 * 27] = 60000  # The first layer's weights. Batch norm undoes their scale.
    Path("huge.weights").write_bytes(start[:20] + huge.tobytes())
    expected = darkcl.train("obj.data", "obj.cfg", "huge.weights").read_bytes()
    Path("backup").rename("in float")
    with pytest.warns(DarkclWarning, match="trains in FP32 from iteration 1"):
        assert darkcl.train("obj.data", "obj.cfg", "huge.weights", precision="fp16").read_bytes() == expected
    with pytest.warns(DarkclWarning, match="trains in FP32 from iteration 5"):
        assert darkcl.train("obj.data", "obj.cfg", saved(4), precision="fp16").read_bytes() == expected


@pytest.mark.parametrize(
    ("keys", "words"), [({"steps": 5}, "without policy=steps"), ({"try_fix_nan": 1}, "without try_fix_nan=")]
)
def test_a_key_that_does_nothing_gets_a_warning(tmp_path, keys, words):
    with pytest.warns(DarkclWarning, match=words):
        classifier(tmp_path, **keys)


def test_a_state_of_format_1_keeps_its_meaning(tmp_path):
    """Users keep these files. With no delta and no decay, an update moves each weight by its stored velocity."""
    layers = conv(2, 2, activation="linear") + conv(3, 1, activation="linear") + section("avgpool") + section("softmax")
    cfg, weights = write_model(
        tmp_path, net(8, 8, batch=4, max_batches=9, learning_rate=8, momentum=0.5, decay=0) + layers
    )
    # A spare block of 256, and then a block each for a layer's weights and its biases.
    arrays = {"velocity": np.arange(5 * 256, dtype=np.float32), "updates": 3, "is_averaging": False, "seed": 0}
    arrays |= {"loss_scale": 1.0, "losses": [[1, 2.5]], "scores": np.zeros((0, 2))}
    with weights.with_suffix(".state").open("wb") as file:
        np.savez(file, format=1, weights=hashlib.sha256(weights.read_bytes()).hexdigest(), **arrays)
    trainer, state = trainer_for(cfg, weights), read_state(weights)
    assert trainer.restore(state)
    assert History.restored(state).losses == [(1, 2.5)]
    trainer.optimizer.update(4)
    first = 256 + np.arange(24).reshape(2, 2, 3, 2).transpose(3, 2, 0, 1).ravel()  # By row, column, channel and filter.
    second = 768 + np.arange(6).reshape(2, 3).T.ravel()
    expected = np.concatenate([512 + np.arange(2), first, 1024 + np.arange(3), second])
    np.testing.assert_allclose(numbers(trainer.weights()) - numbers(weights), expected, atol=1e-3)
