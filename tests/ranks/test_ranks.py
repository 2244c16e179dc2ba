"""Jobs on several ranks give what one process gives, and end when a rank fails."""

import json
import os
import re
import signal
import socket
import sys

import numpy as np
import pytest
from commands import command, succeeds, write_data_set, write_files
from jobs import DARKCL, ended, finished, needs_mpi, on_ranks, processes_of, read_until, started, succeeded
from support import CLASSIFIER, DETECTOR, conv, net, section, write_model
from training_support import BODY, TRAIN, detector, numbers, saved, write_training_set

from darkcl.device.device import open_device
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import WeightsFile
from darkcl.training.initialization import initial_weights

pytestmark = needs_mpi

PLAIN = BODY.replace("batch_normalize=1\n", "")
WIDE = conv(128, stride=4) + conv(256) + conv(128) + conv(6, 1)  # Its deltas fill several buckets.
MODEL = "obj.data", "model.cfg", "model.weights"
RANK_1 = f"rank 1 on {socket.gethostname()}"


@pytest.fixture
def folder(tmp_path):
    write_training_set(tmp_path)
    return tmp_path


def final_weights(folder):
    """It clears the way for another run."""
    weights = numbers(saved("final", folder))
    (folder / "backup").rename(folder / f"run-{len(list(folder.glob('run-*')))}")
    return weights


def losses(done):
    return [float(each) for each in re.findall(r"^ ?[\d, .]+: ([\d.]+),", done.out, re.M)]


@pytest.mark.parametrize(
    ("ranks", "body", "keys"),
    [
        (2, WIDE + section("dropout", probability=0.2), {"subdivisions": 1}),
        (2, WIDE, {"batch": 10, "subdivisions": 5}),
        (3, PLAIN, {"batch": 6, "subdivisions": 2, "adam": 1, "eps": 0.01}),
    ],
    ids=["half a part each", "three parts and two", "a whole part and two halves"],
)
def test_without_batch_norm_ranks_give_the_weights_of_one_process(folder, ranks, body, keys):
    write_files(folder, {"obj.cfg": detector(body, max_batches=4, learning_rate=0.0005, **keys)})
    alone, expected = succeeds(*TRAIN, "-map", cwd=folder), final_weights(folder)
    together = succeeded(on_ranks(ranks, *TRAIN, "-map"), folder)
    np.testing.assert_allclose(final_weights(folder), expected, rtol=0, atol=1e-5)
    assert abs(numbers(folder / "run-0/obj_final.weights") - start_of(folder)).max() > 1e-3
    assert losses(together) == pytest.approx(losses(alone), rel=1e-4)
    assert len(together.lines) == len(alone.lines) == 5
    assert together.lines[-1] == alone.lines[-1]
    assert together.err.count("Saved backup") == 1
    assert ("For even shares" in together.err) == (keys["subdivisions"] > 1)


def start_of(folder):
    return numbers(initial_weights(DarknetModel(read_cfg(folder / "obj.cfg")), None, False, 0))


def test_whole_parts_keep_batch_norm_as_it_is_on_one_process(folder):
    alone, expected = succeeds(*TRAIN, cwd=folder), final_weights(folder)
    assert losses(succeeded(on_ranks(2, *TRAIN), folder)) == pytest.approx(losses(alone), rel=1e-4)
    blobs, got = DarknetModel(read_cfg(folder / "obj.cfg")).native.blobs, final_weights(folder)
    trainable = np.concatenate([np.full(blob.count, blob.role not in ("mean", "variance")) for blob in blobs])
    np.testing.assert_allclose(got[trainable], expected[trainable], rtol=0, atol=1e-5)


def test_the_same_ranks_resume_bit_for_bit(folder):
    write_files(folder, {"obj.cfg": detector(subdivisions=1)})
    succeeded(on_ranks(2, *TRAIN), folder)
    whole = final_weights(folder)
    succeeded(on_ranks(2, *TRAIN, "run-0/obj_4.weights"), folder)
    np.testing.assert_array_equal(final_weights(folder), whole)


def test_a_classifier_trains_with_gpus_and_no_mpiexec(tmp_path):
    layers = PLAIN + conv(3, 1, activation="linear") + section("avgpool") + section("softmax")
    files = {"obj.data": "train = all.txt\nvalid = all.txt\nlabels = labels.txt\n", "labels.txt": "ant\nbee\ncow\n"}
    files |= {"all.txt": "ant.png\nbee.png\ncow.png\n", "ant.png": 1, "bee.png": 2, "cow.png": 3}
    write_files(tmp_path, files | {"obj.cfg": net(16, 16, batch=8, max_batches=5, cutmix=1, angle=9) + layers})
    train, device = ("classifier", *TRAIN[1:], "-topk"), open_device().index
    alone, expected = succeeds(*train, "-gpus", device, cwd=tmp_path), final_weights(tmp_path)
    together = succeeded([*DARKCL, *train, "-gpus", f"{device}, {device}"], tmp_path)
    assert f"Ranks 0, 1: device {device}" in together.err
    assert together.lines[-1] == alone.lines[-1]
    np.testing.assert_allclose(final_weights(tmp_path), expected, rtol=0, atol=1e-5)


@pytest.fixture
def endless(folder):
    write_files(folder, {"obj.cfg": detector(PLAIN, max_batches=10**6)})
    return folder


def stop_soon(folder):
    """Let the cfg end a little after the last checkpoint."""
    iterations = WeightsFile(saved("last", folder)).header.seen // 4 + 3
    write_files(folder, {"obj.cfg": detector(PLAIN, max_batches=iterations)})


@pytest.mark.parametrize(
    ("which", "name", "cause"),
    [
        (1, "SIGKILL", "died of signal 9"),
        (0, "SIGKILL", "was killed"),
        (1, "SIGSTOP", "has not been heard from for 5 seconds"),
    ],
)
def test_a_rank_that_dies_or_freezes_ends_the_job_and_is_named(endless, which, name, cause):
    with started(on_ranks(2, *TRAIN), endless, DARKCL_PATIENCE="5") as job:
        read_until(job, " 5: ")
        os.kill(processes_of(job, 1)[which], getattr(signal, name))
        done = ended(job)
    assert done.code != 0
    assert f"darkcl: error: {RANK_1} {cause}" in done.err
    stop_soon(endless)
    assert len(succeeds(*TRAIN, saved("last"), cwd=endless).lines) == 3


def test_one_ranks_sigterm_saves_and_any_number_of_ranks_goes_on(endless):
    with started(on_ranks(2, *TRAIN), endless) as job:
        read_until(job, " 3: ")
        os.kill(processes_of(job, 1)[0], signal.SIGTERM)
        done = ended(job)
    assert (done.code, done.errors) == (130, [])
    assert "Interrupted. The last good checkpoint is backup/obj_last.weights" in done.err
    stop_soon(endless)
    succeeded(on_ranks(3, *TRAIN, saved("last")), endless)
    resumed = final_weights(endless)
    succeeds(*TRAIN, cwd=endless)
    np.testing.assert_allclose(resumed, final_weights(endless), rtol=0, atol=1e-5)


def test_a_fault_on_one_rank_is_reported_once_with_its_traceback(endless):
    script = (
        "import darkcl.training.trainer as module, darkcl.cli.main as cli; update = module.Trainer.update\n"
        "module.Trainer.update = lambda self: 1 / (self.iteration - 5) and update(self); cli.main()"
    )
    with started([*on_ranks(1, *TRAIN), ":", "-n", 1, sys.executable, "-c", script, *TRAIN], endless) as job:
        done = ended(job)
    assert (done.code, done.errors) == (1, [f"{RANK_1}: Traceback (most recent call last):"])
    assert "ZeroDivisionError: division by zero. The last good checkpoint is backup/obj_last.weights" in done.err
    assert WeightsFile(saved("last", endless)).header.seen == 5 * 4


@pytest.mark.parametrize(
    ("second", "code", "words"),
    [
        ([*TRAIN[:3], "gone.cfg"], 1, f"{RANK_1}: cannot read the cfg file gone.cfg"),
        ([*TRAIN[:3], "other.cfg"], 1, "the ranks disagree on the checksum of obj.cfg"),
        ([*TRAIN, "-mapp"], 2, f"{RANK_1}: there is no flag -mapp"),
    ],
)
def test_a_host_that_differs_is_named(folder, second, code, words):
    write_files(folder, {"other.cfg": detector(learning_rate=0.1)})
    done = finished([*on_ranks(1, *TRAIN), ":", "-n", 1, *DARKCL, *second], folder)
    assert (done.code, len(done.errors)) == (code, 1)
    assert words in done.errors[0]


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (
            ["env", "MPI4PY_LIBMPI=absent.so", *DARKCL, *TRAIN],
            f"{RANK_1}: work on several devices needs an MPI library",
        ),
        (["true"], "gave up waiting for the other ranks to start"),
    ],
)
def test_a_rank_that_cannot_join_ends_the_job(folder, second, words):
    done = finished([*on_ranks(1, *TRAIN), ":", "-n", 1, *second], folder, DARKCL_PATIENCE="2")
    assert done.code != 0
    assert words in done.errors[0]


@pytest.fixture
def many(tmp_path):
    """More pictures than the ranks hand in at once, and one that is damaged."""
    write_data_set(tmp_path, 9)
    write_model(tmp_path, DETECTOR)
    (tmp_path / "obj.data").write_text("valid = valid.txt\nnames = obj.names\neval = coco\n")
    listed = [f"pictures/{1 + index % 7}.png\n" for index in range(70)]
    write_files(
        tmp_path, {"valid.txt": "".join([*listed[:9], "pictures/8.png\n", *listed[9:]]), "pictures/8.png": b"?"}
    )
    return tmp_path


def outcome(done, folder, *files):
    """Without what depends on the clock. It clears the way for another run."""
    contents = [(folder / name).read_bytes() for name in files]
    for name in files:
        (folder / name).unlink()
    errors = [re.sub("^rank 0 on .*?: ", "", each) for each in done.errors]
    return done.code, re.sub(r"in [\d.]+ milli", "", done.out), errors, contents


@pytest.mark.parametrize(
    ("arguments", "files"),
    [
        (["map", *MODEL], []),
        (["recall", *MODEL], []),
        (["valid", *MODEL], ["results/coco_results.json"]),
        (["test", *MODEL, "valid.txt", "-thresh", 0.6, "-ext_output", "-out", "o.json"], ["o.json", "predictions.jpg"]),
    ],
    ids=["map", "recall", "valid", "test"],
)
def test_bulk_work_gives_the_output_of_one_process(many, arguments, files):
    alone = outcome(command("detector", *arguments, cwd=many), many, *files)
    assert alone[0] == 1
    assert "pictures/8.png" in alone[2][0]
    assert outcome(finished(on_ranks(2, "detector", *arguments), many), many, *files) == alone


@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        (["detector", "valid", *MODEL], "results/coco_results.json"),
        (["detect", *MODEL[1:], "valid.txt", "-thresh", 0.7, "-out", "o.json"], "o.json"),
    ],
)
def test_a_gpus_batches_are_the_same_on_three_ranks(gpu, many, arguments, file):
    alone = outcome(command(*arguments, cwd=many), many, file)
    assert outcome(finished(on_ranks(3, *arguments), many), many, file) == alone


@pytest.mark.parametrize(("verb", "more"), [("valid", []), ("predict", ["all.txt"])])
def test_a_classifiers_bulk_work_gives_the_output_of_one_process(tmp_path, verb, more):
    write_model(tmp_path, CLASSIFIER)
    files = {"obj.data": "valid = all.txt\nlabels = labels.txt\n", "labels.txt": "ant\nbee\ncow\n"}
    write_files(tmp_path, files | {"all.txt": "ant.png\nbee.png\ncow.png\n", "ant.png": 1, "bee.png": 2, "cow.png": 3})
    arguments = "classifier", verb, *MODEL, *more
    alone = outcome(succeeds(*arguments, cwd=tmp_path), tmp_path)
    assert outcome(succeeded(on_ranks(2, *arguments), tmp_path), tmp_path) == alone


def test_a_host_with_other_weights_is_refused(many):
    _, stale = write_model(many, DETECTOR, "stale", seed=1)
    second = [":", "-n", 1, *DARKCL, "detector", "map", *MODEL[:2], stale]
    done = finished([*on_ranks(1, "detector", "map", *MODEL), *second], many)
    assert (done.code, done.out) == (1, "")
    assert "disagree on the checksum of model.cfg and its weights" in done.errors[0]


def test_a_network_that_remembers_is_not_split(many):
    remembering = section("crnn", output=8, hidden=8, size=3, pad=1, activation="leaky")
    write_model(many, detector(conv(8) + remembering))
    assert "remembers earlier pictures" in finished(on_ranks(2, "detector", "map", *MODEL), many).errors[0]


def test_gpus_takes_a_long_list_on_stdin(many):
    (many / "long.txt").write_text(f"pictures/{'./' * 1500}1.png\n" * 40)
    arguments, device = [*DARKCL, "detector", "test", *MODEL, "-thresh", 0.7, "-out", "o.json"], open_device().index
    outcomes = []
    for more in ([], ["-gpus", f"{device},{device}"]):
        with (many / "long.txt").open() as listed:
            outcomes.append(outcome(succeeded([*arguments, *more], many, stdin=listed), many, "o.json"))
    assert outcomes[0] == outcomes[1]
    assert outcomes[0][1].count("Enter Image Path: ") == 41


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM"])
def test_a_detection_job_that_loses_a_rank_resumes(many, name):
    (many / "long.txt").write_text("pictures/1.png\npictures/2.png\npictures/3.png\n" * 300)
    arguments = "detector", "test", *MODEL, "long.txt", "-thresh", 0.8, "-out", "o.json", "-resume"
    with started(on_ranks(2, *arguments), many) as job:
        read_until(job, "3.png")
        os.kill(processes_of(job, 1)[1], getattr(signal, name))
        assert RANK_1 in ended(job).errors[0]
    if name == "SIGTERM":
        assert 0 < len(json.loads((many / "o.json").read_text())) < 900
    assert "o.json has" in succeeded(on_ranks(3, *arguments), many).err
    resumed = (many / "o.json").read_bytes()
    succeeds(*arguments[:-1], cwd=many)
    assert resumed == (many / "o.json").read_bytes()


def test_a_launcher_that_the_library_does_not_know_is_refused(folder):
    done = finished([*DARKCL, *TRAIN], folder, SLURM_PROCID="0", SLURM_STEP_NUM_TASKS="4")
    assert done.code == 1
    assert "SLURM_STEP_NUM_TASKS says that there are 4 ranks" in done.errors[0]
    assert not (folder / "backup").exists()


def test_gpus_starts_no_second_launcher(folder):
    done = finished([*DARKCL, *TRAIN, "-gpus", "0,1"], folder, _DARKCL_LAUNCHER="odd-mpiexec")
    assert "cannot tell which rank odd-mpiexec has started" in done.errors[0]


def test_without_a_library_gpus_says_what_to_install(folder):
    done = finished([*DARKCL, *TRAIN, "-gpus", "0,1"], folder, MPI4PY_LIBMPI=str(folder / "absent.so"))
    assert done.code == 1
    assert "pip install mpich" in done.errors[0]
