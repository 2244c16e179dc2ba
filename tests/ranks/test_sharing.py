"""How work is divided among ranks, and what needs no MPI."""

import os
import subprocess
import sys
from dataclasses import replace
from itertools import islice, product
from unittest.mock import MagicMock, Mock

import pytest
from commands import refusal
from support import conv, run_command, write_model
from training_support import TRAIN, detector, trainer_for

import darkcl
from darkcl.device.discovery import Found
from darkcl.device.target import Target
from darkcl.ranks import device_assignment, launcher
from darkcl.ranks.group import ProcessGroup
from darkcl.ranks.mpi_library import load_mpi
from darkcl.training.buckets import spans_of
from darkcl.training.shards import shard_of


def test_every_picture_of_a_batch_has_one_rank():
    for parts, at_once in product(range(1, 7), repeat=2):
        for ranks in range(1, parts * at_once + 1):
            shares = [shard_of(parts, at_once, rank, ranks) for rank in range(ranks)]
            assert all(share.size for share in shares)
            taken = sorted(each for share in shares for each in product(*share))
            assert taken == list(product(range(parts), range(at_once)))
    with pytest.raises(darkcl.UsageError, match="9 ranks cannot share a batch of 8"):
        shard_of(2, 4, 0, 9)


def test_a_ranks_parts_follow_on_from_step_to_step():
    assert list(islice(shard_of(5, 2, 1, 2).after(7, 1), 4)) == [(7, 3), (8, 1), (8, 3), (9, 1)]


def test_buckets_leave_while_the_backward_pass_goes_on(tmp_path):
    body = conv(128, stride=4) + conv(256) + conv(128) + conv(6, 1)
    trainer = trainer_for(*write_model(tmp_path, detector(body, subdivisions=1)), most_boxes=4)
    prepared, spans = trainer.prepared(trainer.model.input_shape._replace(n=4)), spans_of(trainer.layout.trainable)
    assert [span.stop for span in spans[1:]] == [span.start for span in spans[:-1]]
    ready = [prepared.plan.stages_until_done(prepared.graph.deltas, span) for span in spans]
    assert ready[0] < ready[1] < ready[2] == len(prepared.plan.stages)


class _Third(ProcessGroup):
    """Rank 4, which is the third of its host."""

    rank, hosts = 4, ("a", "b", "a", "b", "a", "b")

    def all_gather(self, value):
        return [value] * self.size


@pytest.mark.parametrize(
    ("wanted", "listed", "expected"),
    [("", [], 0), ("Big", [], 0), ("Little", [], 2), (1, [], 1), ("", ["3", "0", "Little"], 2), ("", ["3", "0"], 3)],
)
def test_a_hosts_ranks_go_round_its_devices(monkeypatch, wanted, listed, expected):
    big = Target(platform="A", name="Big")
    targets = [big, big, replace(big, platform="B", name="Little"), replace(big, name="Host", kind="CPU")]
    monkeypatch.setattr(device_assignment, "find_devices", lambda: [Found(None, each, ()) for each in targets])
    monkeypatch.setattr(device_assignment, "usable_cores", lambda: set(range(12)))
    monkeypatch.setattr(device_assignment, "limit_cpu_threads", (limits := []).append)
    assert device_assignment.assign_devices(_Third(), wanted, listed, False)[4].device == expected
    assert limits == [4]


@pytest.mark.parametrize(
    ("variables", "size"),
    [
        ({"SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, None),  # The script of a Slurm job.
        ({"PMI_RANK": "0", "PMI_SIZE": "1", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}, None),
        ({"PMI_RANK": "3", "PMI_SIZE": "8", "SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "2"}, 8),
        ({"OMPI_COMM_WORLD_RANK": "3", "OMPI_COMM_WORLD_SIZE": "4"}, 4),
    ],
)
def test_which_processes_are_ranks(monkeypatch, variables, size):
    monkeypatch.setattr("os.environ", variables)
    assert getattr(launcher.launched(), "size", None) == size


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_drivers_that_a_launcher_cut_off_the_list_are_found_again():
    show = "import os, darkcl.device.workarounds.driver_list as m"
    show += "; m.restore_driver_list(); print(os.environ['OCL_ICD_FILENAMES'])"
    launcher = f"""
import ctypes, subprocess, sys
libc = ctypes.CDLL(None)
libc.getenv.restype = ctypes.c_void_p
libc.strtok(ctypes.c_void_p(libc.getenv(b"OCL_ICD_FILENAMES")), b":"), libc.strtok(None, b":")
subprocess.run(["sh", "-c", 'echo $OCL_ICD_FILENAMES; "$@"; true', "sh", sys.executable, "-c", {show!r}])
"""
    env = os.environ | {"OCL_ICD_FILENAMES": "a.so:b.so:/c d.so"}
    done = subprocess.run([sys.executable, "-c", launcher], env=env, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["a.so", "a.so:b.so:/c d.so"], done.stderr


def test_on_windows_the_launcher_is_a_child_whose_status_is_passed_on(monkeypatch):
    monkeypatch.setattr(launcher, "sys", Mock(wraps=sys, platform="win32", executable="python"))
    monkeypatch.setattr(launcher, "load_mpi", MagicMock())
    monkeypatch.setattr(launcher, "_read_stdin_from", Mock())
    monkeypatch.setattr(launcher.shutil, "which", lambda *_, **__: "mpiexec")
    monkeypatch.setattr(launcher.subprocess, "call", call := Mock(return_value=3))
    monkeypatch.setattr(os, "environ", {})
    with pytest.raises(SystemExit, match="3"):
        launcher.become_launcher(2, ["detect", "my photos"], reads_stdin=False)
    call.assert_called_once_with(["mpiexec", "-n", "2", "python", "-P", "-m", "darkcl", "detect", "my photos"])


def test_one_device_needs_no_mpi(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise SystemExit('mpi4py was imported')")
    assert run_command("detect", "starter", "sample", cwd=tmp_path).returncode == 0


def test_without_the_extra_gpus_says_what_to_install(tmp_path, monkeypatch):
    load_mpi.cache_clear()
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert "pip install 'darkcl[mpi]'" in refusal(*TRAIN, "-gpus", "0,1", cwd=tmp_path)


@pytest.mark.parametrize(
    ("flags", "words"), [(["-gpus", "0,"], "not a list of devices"), (["-gpus", "0,1", "-nogpu"], "cannot both")]
)
def test_wrong_uses_of_gpus(tmp_path, flags, words):
    assert words in refusal(*TRAIN, *flags, cwd=tmp_path)
