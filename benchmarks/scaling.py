"""How training and detection speed up with ranks. It runs the real commands under mpiexec, and compares their output.

    python benchmarks/scaling.py cpu 1 2 4 8 16    # Each rank is held to one core.
    python benchmarks/scaling.py gpu 1 2           # The ranks take the GPUs in turn.
    python benchmarks/scaling.py sums 2 8 16       # MPI's sum of the gradients alone.

The pictures are BCCD's, at 640x480. Linux only.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from nets import NETS, REFERENCE

BCCD = REFERENCE / "datasets/bccd"
CFGS = {"small": REFERENCE / "models/bccd-v4tiny/bccd-v4tiny.cfg", "v4-tiny": NETS["v4-tiny"].cfg, "v4": NETS["v4"].cfg}
GRADIENT_MEGABYTES = {"YOLOv4-tiny": 24, "YOLOv4": 256}


def timed_lines(options, ranks: int, arguments: list, folder: Path) -> tuple[list[tuple[float, str]], float]:
    """Each line of output with when it came, and how long the whole command took."""
    on_cpu, start = options.what == "cpu", time.perf_counter()
    launcher = ["mpiexec", "--bind-to", "core" if on_cpu else "none", "-n", ranks, sys.executable, "-m", "darkcl"]
    command = map(str, [*launcher, *arguments, *(["-i", options.device] if options.device else [])])
    env = os.environ | ({"POCL_MAX_PTHREAD_COUNT": "1", "POCL_CPU_MAX_CU_COUNT": "1"} if on_cpu else {})
    with tempfile.TemporaryFile("w+") as errors:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": errors}
        with subprocess.Popen(command, cwd=folder, env=env, text=True, **streams) as job:
            lines = [(time.perf_counter(), line) for line in job.stdout]
        if job.returncode:
            errors.seek(0)
            sys.exit(errors.read())
    return lines, time.perf_counter() - start


def training(options, ranks: int, folder: Path, iterations: int) -> tuple[float, float, list[float]]:
    text = CFGS[options.net].read_text().replace("classes=80", "classes=3").replace("filters=255", "filters=24")
    keys = {"batch": options.batch, "subdivisions": options.subdivisions, "max_batches": iterations, "random": 0}
    for key, value in keys.items():
        text = re.sub(rf"(?m)^{key} ?=.*", f"{key}={value}", text)
    (folder / "net.cfg").write_text(text)
    (folder / "net.data").write_text(f"train = {BCCD / 'train.txt'}\nnames = {BCCD / 'bccd.names'}\nsavelast = 9999\n")
    arguments = ["detector", "train", "net.data", "net.cfg", *["-fp16"] * (options.what == "gpu")]
    lines, seconds = timed_lines(options, ranks, arguments, folder)
    steps = [re.match(r" \d+: ([\d.]+),.* ([\d.]+) seconds", line).groups() for _, line in lines]
    later = [float(each) for _, each in steps[max(1, iterations // 4) :]]
    return options.batch / statistics.mean(later), seconds, [float(loss) for loss, _ in steps]


def detection(options, ranks: int, folder: Path, count: int) -> tuple[float, float, bytes]:
    names = (BCCD / "train.txt").read_text().split()
    (folder / "list.txt").write_text("".join(f"{BCCD / names[index % len(names)]}\n" for index in range(count)))
    model = NETS["fastest"].cfg, NETS["fastest"].weights(folder)
    arguments = ["detect", *model, "list.txt", "-thresh", 0.05, "-out", "out.json"]
    lines, seconds = timed_lines(options, ranks, arguments, folder)
    times, first = [when for when, line in lines if "Predicted in" in line], count // 4
    return (count - first) / (times[-1] - times[first - 1]), seconds, (folder / "out.json").read_bytes()


def compare(options, folder: Path) -> None:
    if options.iterations:
        training(options, options.ranks[-1], folder, 2)  # To compile.
        print(f"Training {options.net}, batch={options.batch}, subdivisions={options.subdivisions}")
        results = [training(options, ranks, folder, options.iterations) for ranks in options.ranks]
        for ranks, (rate, seconds, losses) in zip(options.ranks, results, strict=True):
            apart = max(abs(a / b - 1) for a, b in zip(losses[:10], results[0][2], strict=False))
            print(f"{row(ranks, rate, seconds, results[0])}, first losses within {apart:.0e}")
    if options.pictures:
        detection(options, options.ranks[-1], folder, 64 * options.ranks[-1])
        results = [detection(options, ranks, folder, options.pictures) for ranks in options.ranks]
        boxes = sum(len(frame["objects"]) for frame in json.loads(results[0][2]))
        print(f"Detection with {NETS['fastest'].title}: {options.pictures} pictures, {boxes} boxes")
        for ranks, (rate, seconds, written) in zip(options.ranks, results, strict=True):
            verdict = "the same" if written == results[0][2] else "OTHER"
            print(f"{row(ranks, rate, seconds, results[0])}, {verdict} JSON")


def row(ranks: int, rate: float, seconds: float, first: tuple) -> str:
    whole = f"whole command {seconds:.1f} s, {first[1] / seconds:.2f}x"
    return f"{ranks:4} ranks {rate:8.1f} pictures/s, {rate / first[0]:.2f}x; {whole}"


def one_rank_of_sums() -> None:
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    for name, megabytes in GRADIENT_MEGABYTES.items():
        buckets, times = np.ones((16, megabytes * 10**6 // 64), np.float32), []
        for _ in range(5):
            comm.Barrier()
            start = time.perf_counter()
            for bucket in buckets:
                comm.Allreduce(MPI.IN_PLACE, bucket)
            times.append(time.perf_counter() - start)
        if comm.rank == 0:
            print(f"{comm.size:4} ranks sum {name}'s {megabytes} MB in {1e3 * statistics.median(times):.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["cpu", "gpu", "sums"])
    parser.add_argument("ranks", nargs="*", type=int)
    parser.add_argument("--device")
    parser.add_argument("--net", choices=CFGS, default="v4-tiny")
    for name, default in {"batch": 64, "subdivisions": 16, "iterations": 4, "pictures": 2048}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    if options.what != "sums":
        with tempfile.TemporaryDirectory() as folder:
            compare(options, Path(folder))
    elif not options.ranks:
        one_rank_of_sums()
    else:
        for ranks in options.ranks:
            subprocess.run(["mpiexec", "-n", str(ranks), sys.executable, __file__, "sums"], check=True)


if __name__ == "__main__":
    main()
