"""Whole runs, through the commands and `darkcl.train`: what they write, and that nothing is ever lost."""

import errno
import os
import re
import signal
import subprocess
import sys
from contextlib import chdir, suppress

import numpy as np
import pytest
from commands import command, refusal, succeeds, write_files
from PIL import Image
from support import WINDOWS, conv, net, section
from training_support import BODY, TRAIN, detector, numbers, saved, seen, write_training_set

import darkcl
from darkcl.device.device import Device
from darkcl.frontends.darknet.weights import Header
from darkcl.training import checkpoints


@pytest.fixture
def folder(tmp_path):
    write_training_set(tmp_path)
    with chdir(tmp_path):
        yield tmp_path


def test_a_detectors_run(folder):
    done = succeeds(*TRAIN, "-map", "-dont_show", "-show_imgs", "-chart", "mine.png", cwd=folder)
    line = r" (\d): [\d.]+, [\d.]+ avg loss, 0.001000 rate, [\d.]+ seconds, (\d+) images, [\d.]+ hours left"
    assert [re.fullmatch(line, each).groups() for each in done.lines[:-1]] == [
        (str(i), str(4 * i)) for i in range(1, 7)
    ]
    assert "warning" not in done.err
    assert [seen(name) for name in (4, "last", "final", "best")] == [16, 24, 24, 24]
    assert {path.suffix for path in (folder / "backup").iterdir()} == {".weights", ".state"}
    measured = succeeds("detector", "map", "obj.data", "obj.cfg", saved("best"), cwd=folder).out
    assert done.lines[-1] == " mean_average_precision (mAP@0.50) = {} ".format(
        *re.findall(r"0\.50\) = ([\d.]+)", measured)
    )
    assert {Image.open(name).size for name in ("chart.png", "chart_obj.png", "mine.png")} == {(1000, 640)}
    assert Image.open("augmented/aug_1_0_0.jpg").size == (32, 32)


def test_a_classifier_learns(tmp_path):
    colours = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}
    for name, colour in colours.items():
        Image.new("RGB", (20, 20), colour).save(tmp_path / f"{name}.png")
    layers = BODY + conv(3, 1, activation="linear") + section("avgpool") + section("softmax")
    cfg = net(16, 16, batch=8, max_batches=60, learning_rate=0.05) + layers
    data = "train = all.txt\nvalid = all.txt\nlabels = labels.txt\n"
    write_files(
        tmp_path,
        {"obj.data": data, "obj.cfg": cfg, "labels.txt": "\n".join(colours), "all.txt": ".png\n".join([*colours, ""])},
    )
    done = succeeds("classifier", "train", "obj.data", "obj.cfg", "-topk", cwd=tmp_path)
    assert re.match(r"60, 160.000: 0.0\d+, 0.\d+ avg, 0.050000 rate, [\d.]+ seconds, 480 images", done.lines[-2])
    assert done.lines[-1] == " top 1 = 1.000000 "
    assert "is a classifier" in refusal(*TRAIN, cwd=tmp_path)


@pytest.mark.parametrize(("leaves", "score"), [("", 1), ("leaves = fern.txt\n", 0)])
def test_topk_ranks_a_trees_leaves(tmp_path, leaves, score):
    """A parent's probability is never below its child's, so among all nodes the leaf could not come first."""
    layers = conv(5, 1, activation="linear") + section("avgpool") + section("softmax", tree="five.tree")
    files = {
        "five.tree": "animal -1\nplant -1\ncat 0\ndog 0\nfern 1\n",
        "labels.txt": "animal\nplant\ncat\ndog\nfern\n",
    }
    files |= {"obj.data": f"train = all.txt\nvalid = all.txt\nlabels = labels.txt\n{leaves}", "fern.txt": "fern\n"}
    files |= {"obj.cfg": net(8, 8, batch=2, max_batches=10, learning_rate=0.1) + layers, "all.txt": "dog.png\n"}
    write_files(tmp_path, files | {"dog.png": 1})
    assert succeeds("classifier", *TRAIN[1:], "-topk", cwd=tmp_path).lines[-1] == f" top 1 = {score:f} "


def test_a_short_burn_in_does_not_make_a_detectors_weights_explode(folder):
    """At this rate, the small net diverges within 25 iterations unless its updates are clipped."""
    write_files(folder, {"obj.cfg": detector(burn_in=20, momentum=0.949, learning_rate=0.1, max_batches=60)})
    assert "burn_in=20 is too short" in succeeds(*TRAIN, cwd=folder).err
    assert abs(numbers(saved("final"))).max() < 100


def at(iteration, action):
    return lambda step: step.iteration == iteration and action()


@pytest.mark.parametrize("keys", [{}, {"adam": 1, "ema_alpha": 0.5, "policy": "random"}])
def test_ctrl_c_saves_and_the_resumed_run_is_the_same(folder, keys):
    body = BODY + section("dropout", probability=0.1)
    write_files(folder, {"obj.cfg": detector(body, max_batches=8, **keys)})
    darkcl.train("obj.data", "obj.cfg", seed=7)
    whole = (folder / "backup").rename(folder / "whole")
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        darkcl.train("obj.data", "obj.cfg", seed=7, on_step=at(4, lambda: signal.raise_signal(signal.SIGINT)))
    assert seen("last") == 5 * 4
    assert signal.getsignal(signal.SIGINT) is handler
    darkcl.train("obj.data", "obj.cfg", saved("last"))
    assert (whole / "obj_ema.weights").exists() == bool(keys)
    for path in whole.glob("*.weights"):
        assert (folder / "backup" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGHUP")
@pytest.mark.parametrize(("before", "iterations"), [(signal.SIG_DFL, 3), (signal.SIG_IGN, 8)], ids=["plain", "nohup"])
def test_a_closed_terminal_saves(folder, before, iterations):
    write_files(folder, {"obj.cfg": detector(max_batches=8)})
    hang_up_twice = at(2, lambda: [signal.raise_signal(signal.SIGHUP) for _ in range(2)])
    original = signal.signal(signal.SIGHUP, before)
    try:
        with suppress(KeyboardInterrupt):
            darkcl.train("obj.data", "obj.cfg", on_step=hang_up_twice)
    finally:
        signal.signal(signal.SIGHUP, original)
    assert seen("last") == iterations * 4


def test_a_killed_run_at_random_sizes_resumes_exactly(folder):
    write_files(folder, {"obj.cfg": detector(head={"random": 1}, max_batches=140)})
    whole = darkcl.train("obj.data", "obj.cfg").read_bytes()
    saved("final").unlink(), saved("last").unlink()
    kill = "lambda step: step.iteration == 15 and os.kill(os.getpid(), 9)"
    killed = f"import darkcl, os; darkcl.train('obj.data', 'obj.cfg', on_step={kill})"
    assert subprocess.run([sys.executable, "-c", killed]).returncode == (9 if WINDOWS else -9)
    assert seen("last") == 14 * 4
    assert darkcl.train("obj.data", "obj.cfg", saved("last")).read_bytes() == whole


def test_the_seed_matters(folder):
    first = darkcl.train("obj.data", "obj.cfg", seed=1).read_bytes()
    with pytest.warns(darkcl.DarkclWarning, match="this new run will replace"):
        assert darkcl.train("obj.data", "obj.cfg", seed=2).read_bytes() != first


def test_a_callback_that_raises_ends_the_run_with_a_checkpoint(folder):
    with pytest.raises(ZeroDivisionError):
        darkcl.train("obj.data", "obj.cfg", on_step=at(3, lambda: 1 / 0))
    assert seen("last") == 12


def test_a_start_from_some_layers_which_stay_frozen(folder):
    darkcl.train("obj.data", "obj.cfg")
    succeeds("partial", "obj.cfg", saved("final"), "obj.conv.2", 2, cwd=folder)
    write_files(folder, {"obj.cfg": detector(BODY.replace("[maxpool]\n", "[maxpool]\nstopbackward=1\n"))})
    before, kept = numbers(saved("final")), numbers(folder / "obj.conv.2")
    assert succeeds(*TRAIN, "obj.conv.2", cwd=folder).lines[0].startswith(" 1: ")
    assert np.flatnonzero(numbers(saved("final")) != before)[0] == len(kept)


def test_finished_weights_get_an_explanation_and_clear_starts_again(folder):
    final = darkcl.train("obj.data", "obj.cfg").read_bytes()
    assert re.search("6 batches of 4.*max_batches=6.*-clear", refusal(*TRAIN, saved("final"), cwd=folder))
    assert saved("final").read_bytes() == final
    assert len(succeeds(*TRAIN, saved("final"), "-clear", cwd=folder).lines) == 6


def test_a_run_that_diverges_keeps_its_last_good_checkpoint(folder):
    write_files(folder, {"obj.cfg": detector(policy="steps", steps=3, scales=1e37, max_batches=20)})
    assert re.search(r"diverged.*last good checkpoint is backup.obj_last", refusal(*TRAIN, cwd=folder))
    assert np.isfinite(numbers(saved("last"))).all()
    assert not saved("final").exists()


@pytest.mark.parametrize("good_writes", [2, 3])
def test_a_full_disk_spoils_no_checkpoint(folder, monkeypatch, good_writes):
    whole, writes = darkcl.train("obj.data", "obj.cfg").read_bytes(), iter(range(99))
    (folder / "backup").rename(folder / "whole")

    def filling(descriptor):
        if next(writes) >= good_writes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", filling)
        assert re.search("No space left.*last good checkpoint", refusal(*TRAIN, cwd=folder))
    assert sorted(path.name for path in folder.glob("backup/*")) == ["obj_last.state", "obj_last.weights"]
    assert darkcl.train("obj.data", "obj.cfg", saved("last")).read_bytes() == whole


def test_a_save_that_is_cut_short_between_its_two_files(folder):
    whole = darkcl.train("obj.data", "obj.cfg").read_bytes()
    saved(4).with_suffix(".state").rename("backup/obj_4.state-new")
    saved("final").with_suffix(".state").rename("backup/obj_4.state")
    assert darkcl.train("obj.data", "obj.cfg", saved(4)).read_bytes() == whole


def test_states_that_cannot_be_used(folder, monkeypatch):
    darkcl.train("obj.data", "obj.cfg")
    state = saved(4).with_suffix(".state")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "FORMAT", 0)
        assert "has format 1" in refusal(*TRAIN, saved(4), cwd=folder)
    state.write_bytes(state.read_bytes()[:-99])
    assert "cannot read the training state" in refusal(*TRAIN, saved(4), cwd=folder)
    saved("final").with_suffix(".state").replace(state)
    assert "belongs to other weights" in succeeds(*TRAIN, saved(4), cwd=folder).err


def test_a_resumed_run_keeps_better_weights_that_it_does_not_remember(folder, monkeypatch):
    darkcl.train("obj.data", "obj.cfg")
    saved("best").write_bytes(better := saved(4).read_bytes())
    monkeypatch.setattr(
        "darkcl.training.validation.Validator.score", lambda _, weights, trainer: 1 / Header.parse(weights[:20]).seen
    )
    darkcl.train("obj.data", "obj.cfg", saved(4), validate=True)
    assert saved("best").read_bytes() == better


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"pictures/2.txt": "3 0.5 0.5 0.2 0.2\n"}, "2.txt, line 1: the class id is 3"),
        ({"pictures/3.png": b"not a picture"}, "3.png"),
        ({"train.txt": "pictures/1.png\npictures/9.png\n"}, "9.png is missing"),
        ({"obj.names": "ant\nbee\n"}, "the numbers of classes disagree"),
        ({"backup": "a file"}, "cannot write to the backup folder"),
        ({"obj.cfg": detector(batch=1, subdivisions=1)}, "batch=1 is for running"),
        ({"obj.cfg": detector(max_batches=0)}, "max_batches=0"),
        ({"obj.cfg": detector(policy="steps", steps="1,2", scales=0.1)}, "scales= has 1"),
        ({"obj.cfg": detector(policy="cosine")}, "must be one of constant"),
        ({"obj.cfg": detector(learning_rate=-1)}, "must be at least 0"),
        ({"obj.cfg": detector(head={"iou_loss": "siou"})}, "iou_loss='siou'"),
        ({"obj.cfg": detector(head={"counters_per_class": "1,2"})}, "needs 3 counts"),
        ({"obj.cfg": detector(head={"stopbackward": 1})}, "nothing to train"),
        ({"obj.cfg": detector(BODY + section("batchnorm"))}, "layer 3, a [batchnorm], can be run but not trained"),
        ({"obj.cfg": detector(BODY + section("crnn", output=4, hidden=4, activation="leaky"))}, "a [crnn]"),
        ({"obj.cfg": detector(BODY + conv(4, xnor=1))}, "xnor= can be run but not trained"),
    ],
)
def test_what_is_refused_before_the_first_iteration(folder, files, words):
    write_files(folder, files)
    done = command(*TRAIN, cwd=folder)
    assert (done.code, done.out) == (1, "")
    assert words in done.err
    assert not list(folder.glob("backup/*"))


def test_the_valid_list_matters_only_with_map(folder):
    (folder / "valid.txt").unlink()
    assert "valid.txt" in refusal(*TRAIN, "-map", cwd=folder)
    succeeds(*TRAIN, cwd=folder)


def test_too_little_memory_is_found_at_the_largest_size(folder, monkeypatch):
    write_files(folder, {"obj.cfg": detector(head={"random": 1}, batch=64, subdivisions=1)})
    monkeypatch.setattr(Device, "free_memory", property(lambda device: 3 << 20))
    assert re.search("64 pictures of 56x56.*Raise subdivisions", refusal(*TRAIN, cwd=folder))


@pytest.mark.parametrize(
    "wrong",
    [
        {"data": 3},
        {"seed": -1},
        {"seed": 0.5},
        {"precision": "int8"},
        {"on_step": 1},
        {"chart": 1},
        {"iou_thresh": 2},
        {"validate_every": 0},
    ],
)
def test_wrong_arguments(wrong):
    with pytest.raises(darkcl.UsageError, match=next(iter(wrong))):
        darkcl.train(**{"data": "obj.data", "cfg": "obj.cfg", **wrong})
