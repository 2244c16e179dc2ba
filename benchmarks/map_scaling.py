"""How the time and memory of `detector map` grow with the number of pictures.

    python benchmarks/map_scaling.py DATA CFG WEIGHTS [--times 1 10 100]

DATA's valid= list is repeated, and each run is the real command in a process of its own.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from darkcl.formats.data import read_data, read_list


def measure(data: Path, cfg: str, weights: str) -> str:
    start = time.perf_counter()
    command = [sys.executable, "-m", "darkcl", "detector", "map", str(data), cfg, weights]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        printed = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("detector map failed")
    detections, mean = re.search(r"detections_count = (\d+).*\) = (\S+),", printed, re.DOTALL).groups()
    mib = usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))
    cpu = usage.ru_utime + usage.ru_stime
    return f"{detections} | {mean} | {time.perf_counter() - start:.1f} | {cpu:.1f} | {mib:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("data", "cfg", "weights"):
        parser.add_argument(name)
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10, 100])
    given = parser.parse_args()
    original = read_data(given.data)
    pictures = [f"{path.absolute()}\n" for _, path in read_list(original.path("valid"))]
    print("| Pictures | Detections | mAP | Seconds | CPU seconds | Peak MiB |\n" + "| ---: " * 6 + "|")
    with TemporaryDirectory() as folder:
        data, listed = Path(folder, "repeated.data"), Path(folder, "valid.txt")
        data.write_text(f"valid = {listed}\nnames = {original.path('names').absolute()}\n")
        listed.write_text("".join(pictures))
        measure(data, given.cfg, given.weights)  # Fills the kernel caches.
        for times in given.times:
            listed.write_text("".join(pictures * times))
            print(f"| {len(pictures) * times} | {measure(data, given.cfg, given.weights)} |", flush=True)


if __name__ == "__main__":
    main()
