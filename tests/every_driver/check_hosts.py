"""A job across two hosts: network namespaces with names of their own, joined by a virtual cable. It needs root."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from commands import succeeds, write_files
from jobs import DARKCL, HUNG, MPIEXEC, ended, needs_mpi, processes_of, read_until, started, succeeded
from training_support import BODY, TRAIN, detector, numbers, saved, write_training_set

from darkcl.frontends.darknet.weights import WeightsFile

pytestmark = needs_mpi

ADDRESSES = "10.77.0.1", "10.77.0.2"
PLAIN = BODY.replace("batch_normalize=1\n", "")
# Stands for ssh. Its arguments are -x, an address, and a command.
REMOTE_SHELL = """#!/bin/sh
number=${{2##*.}}
shift 2
exec ip netns exec {stem}$number unshare --uts sh -c "hostname host$number; exec $*"
"""


def ip(words):
    return subprocess.run(["ip", *words.split()], check=True, capture_output=True, text=True).stdout


def wait_until(condition):
    assert any(condition() or time.sleep(0.1) for _ in range(10 * HUNG))


class Hosts:
    def __init__(self, folder, stem):
        self.folder, self.stem = folder, stem

    def job(self, *arguments):
        launcher = [MPIEXEC, "-launcher", "ssh", "-launcher-exec", self.folder / "remote", "-iface", "cable"]
        over_tcp = ["-genv", "UCX_TLS", "tcp,self", "-genv", "FI_PROVIDER", "tcp"]  # Else they would share memory.
        hosts = ["-hosts", ",".join(ADDRESSES), "-n", 2]
        return ["ip", "netns", "exec", f"{self.stem}1", *launcher, *over_tcp, *hosts, *DARKCL, *arguments]

    def bytes_sent(self):
        return int(ip(f"netns exec {self.stem}2 cat /sys/class/net/cable/statistics/tx_bytes"))


@pytest.fixture
def hosts(tmp_path):
    stem = f"darkcl-{os.getpid()}-"
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("this needs iproute2, and the right to make network namespaces")
    with ExitStack() as undo:
        for number in (1, 2):
            ip(f"netns add {stem}{number}")
            undo.callback(ip, f"netns delete {stem}{number}")
        ip(f"link add cable netns {stem}1 type veth peer name cable netns {stem}2")
        for number, address in enumerate(ADDRESSES, 1):
            for words in (f"address add {address}/24 dev cable", "link set cable up", "link set lo up"):
                ip(f"-n {stem}{number} {words}")
        wait_until(lambda: all("state UP" in ip(f"-n {stem}{number} link show cable") for number in (1, 2)))
        write_training_set(tmp_path)
        write_files(tmp_path, {"remote": REMOTE_SHELL.format(stem=stem), "obj.cfg": detector(PLAIN, max_batches=10**6)})
        (tmp_path / "remote").chmod(0o755)
        yield Hosts(tmp_path, stem)


def test_a_killed_rank_ends_the_job_and_it_resumes(hosts):
    folder = hosts.folder
    with started(hosts.job(*TRAIN), folder) as job:
        read_until(job, " 20: ")
        os.kill(processes_of(job, 1)[1], signal.SIGKILL)
        done = ended(job)
    assert done.code != 0
    assert "rank 1 on host2 died of signal 9" in done.err
    assert hosts.bytes_sent() > 19 * saved("last", folder).stat().st_size

    iterations = WeightsFile(saved("last", folder)).header.seen // 4 + 3
    write_files(folder, {"obj.cfg": detector(PLAIN, max_batches=iterations)})
    assert len(succeeded(hosts.job(*TRAIN, saved("last")), folder).lines) == 3
    resumed = numbers(saved("final", folder))
    succeeds(*TRAIN, cwd=folder)
    np.testing.assert_allclose(resumed, numbers(saved("final", folder)), rtol=0, atol=1e-5)


def test_a_cut_cable_ends_both_ranks(hosts):
    with started(hosts.job(*TRAIN), hosts.folder, DARKCL_PATIENCE="5") as job:
        read_until(job, " 5: ")
        ranks = [Path(f"/proc/{processes_of(job, rank)[1]}/exe") for rank in (0, 1)]
        ip(f"-n {hosts.stem}2 link set cable down")
        wait_until(lambda: not any(rank.exists() for rank in ranks))
        ip(f"-n {hosts.stem}2 link set cable up")  # MPICH's launcher itself waits for as long as TCP does.
        done = ended(job)
    assert done.code != 0
    assert "rank 1 on host2 has not been heard from" in done.err
