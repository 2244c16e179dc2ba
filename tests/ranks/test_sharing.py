"""How work is divided among ranks, and what needs no MPI."""

import os
import subprocess
import sys
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import replace
from itertools import islice, product

import pytest
from commands import refusal
from faults import copying_job
from support import conv, run_command, write_model
from training_support import TRAIN, detector, learner_for

import darkcl
from darkcl.device import cache
from darkcl.device.device import open_device
from darkcl.device.discovery import Found
from darkcl.device.target import Target
from darkcl.ranks import launching, seating
from darkcl.ranks.library import library
from darkcl.ranks.team import Team
from darkcl.runtime import engine, verdicts
from darkcl.training.buckets import spans_of
from darkcl.training.shares import share_of


def test_every_picture_of_a_batch_has_one_rank():
    for parts, at_once in product(range(1, 7), repeat=2):
        for ranks in range(1, parts * at_once + 1):
            shares = [share_of(parts, at_once, rank, ranks) for rank in range(ranks)]
            assert all(share.size for share in shares)
            taken = sorted(each for share in shares for each in product(*share))
            assert taken == list(product(range(parts), range(at_once)))
    with pytest.raises(darkcl.UsageError, match="9 ranks cannot share a batch of 8"):
        share_of(2, 4, 0, 9)


def test_a_ranks_parts_follow_on_from_step_to_step():
    assert list(islice(share_of(5, 2, 1, 2).after(7, 1), 4)) == [(7, 3), (8, 1), (8, 3), (9, 1)]


def test_buckets_leave_while_the_backward_pass_goes_on(tmp_path):
    body = conv(128, stride=4) + conv(256) + conv(128) + conv(6, 1)
    learner = learner_for(*write_model(tmp_path, detector(body, subdivisions=1)), most_boxes=4)
    prepared, spans = learner.prepared(learner.model.input_shape._replace(n=4)), spans_of(learner._layout.learnt)
    assert [span.stop for span in spans[1:]] == [span.start for span in spans[:-1]]
    ready = [prepared.plan.stages_until_done(prepared.passes.deltas, span) for span in spans]
    assert ready[0] < ready[1] < ready[2] == len(prepared.plan.stages)


class _Third(Team):
    """Rank 4, which is the third of its host."""

    rank, hosts = 4, ("a", "b", "a", "b", "a", "b")

    def from_all(self, value):
        return [value] * self.size


@pytest.mark.parametrize(
    ("wanted", "listed", "expected"),
    [("", [], 0), ("Big", [], 0), ("Little", [], 2), (1, [], 1), ("", ["3", "0", "Little"], 2), ("", ["3", "0"], 3)],
)
def test_a_hosts_ranks_go_round_its_devices(monkeypatch, wanted, listed, expected):
    big = Target(platform="A", name="Big")
    targets = [big, big, replace(big, platform="B", name="Little"), replace(big, name="Host", kind="CPU")]
    monkeypatch.setattr(seating, "find_devices", lambda: [Found(None, each, ()) for each in targets])
    monkeypatch.setattr(seating, "usable_cores", lambda: set(range(12)))
    monkeypatch.setattr(seating, "limit_cpu_threads", (limits := []).append)
    assert seating.take_seats(_Third(), wanted, listed, False)[4].device == expected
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
    assert getattr(launching.launched(), "size", None) == size


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_drivers_that_a_launcher_cut_off_the_list_are_found_again():
    show = "import os, darkcl.device.workarounds.driver_list as m"
    show += "; m.mend_driver_list(); print(os.environ['OCL_ICD_FILENAMES'])"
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


def test_one_device_needs_no_mpi(tmp_path):
    (tmp_path / "mpi4py.py").write_text("raise SystemExit('mpi4py was imported')")
    assert run_command("detect", "starter", "sample", cwd=tmp_path).returncode == 0


def test_without_the_extra_gpus_says_what_to_install(tmp_path, monkeypatch):
    library.cache_clear()
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert "pip install 'darkcl[mpi]'" in refusal(*TRAIN, "-gpus", "0,1", cwd=tmp_path)


@pytest.mark.parametrize(
    ("flags", "words"), [(["-gpus", "0,"], "not a list of devices"), (["-gpus", "0,1", "-nogpu"], "cannot both")]
)
def test_wrong_uses_of_gpus(tmp_path, flags, words):
    assert words in refusal(*TRAIN, *flags, cwd=tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no flock")
def test_compilers_take_turns_but_do_not_wait_for_ever(tmp_path, monkeypatch):
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))
    monkeypatch.setattr(cache, "_SECONDS_FOR_A_TURN", 0.1)
    with cache.taking_turns("a") as first, cache.taking_turns("a") as second, cache.taking_turns("b") as other:
        assert (first, second, other) == (False, True, False)
    with cache.taking_turns("a") as later:
        assert not later


@pytest.mark.parametrize("done_meanwhile", [False, True])
def test_a_process_that_waits_its_turn_says_why(tmp_path, monkeypatch, done_meanwhile):
    device, reports = open_device(), []
    job = copying_job(device.target)
    monkeypatch.setenv("DARKCL_CACHE", str(tmp_path))
    monkeypatch.setattr(engine, "_JOBS_WORTH_CHILDREN", 1)

    @contextmanager
    def waiting(*subject):
        assert reports == [(0, 1)]
        if done_meanwhile:
            verdicts.remember(job, verdicts.judge(device, job)[0])
        yield True

    monkeypatch.setattr(engine, "taking_turns", waiting)
    context = copy_context()
    context.run(engine.compile_progress.set, lambda *progress: reports.append(progress))
    assert context.run(engine.Engine(device).check, [job])[job.key].fault == ""
    assert reports == [(0, 1), (1, 1)]
