"""What checking kernels adds to a warm start, and whether opening and closing networks makes a process grow.

    python benchmarks/checking_cost.py CFG WEIGHTS IMAGE

A warm start runs no check. It looks up each verdict, which also reads the kernel's binary and proves it whole, and the
maths verdict. All of that is counted here as checking, though a cache with no verdicts would have to read binaries too.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

STARTS = 11
OPENINGS = 1000


def one_start(cfg: str, weights: str, image: str) -> None:
    import darkcl
    from darkcl.runtime import engine, verdicts

    spent = []

    def timed(function):
        def wrapper(*arguments):
            start = time.perf_counter()
            result = function(*arguments)
            spent.append(time.perf_counter() - start)
            return result

        return wrapper

    verdicts.recall, verdicts.judge = timed(verdicts.recall), timed(verdicts.judge)
    engine.wrong_built_ins = timed(engine.wrong_built_ins)
    darkcl.load(cfg, weights).detect(image)
    print(json.dumps(sum(spent)))


def warm_starts(*files: str) -> None:
    timings = []
    for _ in range(1 + STARTS):
        start = time.perf_counter()
        checking = json.loads(subprocess.check_output([sys.executable, __file__, *files, "--one-start"]))
        timings.append((time.perf_counter() - start, checking))
    whole, checking = (statistics.median(column) for column in zip(*timings[1:], strict=True))
    print(f"warm start {whole * 1e3:.0f} ms, of which checking {checking * 1e3:.1f} ms ({checking / whole:.1%})")


def growth(cfg: str, weights: str, image: str) -> None:
    import resource

    import darkcl

    def resident_after(count: int) -> float:
        for _ in range(count):
            darkcl.load(cfg, weights).detect(image)
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20

    before, after = resident_after(50), resident_after(OPENINGS)
    print(f"resident memory {before:.1f} MiB, and {after:.1f} MiB after {OPENINGS} more networks")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs=3, metavar="FILE")
    parser.add_argument("--growth", action="store_true", help="measure memory over many networks instead (Linux)")
    parser.add_argument("--one-start", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    (one_start if options.one_start else growth if options.growth else warm_starts)(*options.files)


if __name__ == "__main__":
    main()
