"""Run each stock cfg of both forks forward once, on random weights. Print those that fail or are not finite.

    python benchmarks/stock_cfgs.py [--part 1/8] [--match TEXT ...] [--size 64] [--most-bflops 2] [--precision fp16]

A detector also goes from a picture to boxes, and a classifier to classes. The exit status is 1 if any cfg failed.
"""

import argparse
import sys
import time
import warnings
from contextlib import suppress

import numpy as np
from nets import REFERENCE

import darkcl
from darkcl.frontends.darknet.cfg import read_cfg
from darkcl.frontends.darknet.model import DarknetModel


def lowered_at(model, side):
    """At `side` x `side` if the cfg is larger and its layers allow it, else at its own size."""
    if side and side < model.input_shape.w:
        with suppress(darkcl.DarkclError):
            return model.lower_layers(model.input_shape._replace(h=side, w=side))
    return model.native


def run(cfg, lowered, options):
    """What is wrong, if anything."""
    _, h, w, c = lowered.input.shape
    rng = np.random.default_rng(0)
    net = darkcl.load(cfg, size=(w, h), device=options.device, precision=options.precision)
    if not all(np.isfinite(output).all() for output in net.forward(rng.random((1, c, h, w), np.float32))):
        return "the output is not finite"
    if c == 3:
        picture = rng.integers(0, 256, (48, 64, 3), np.uint8)
        # Random weights score every box near 0.25.
        result = net.detect(picture, thresh=0.6) if lowered.heads else net.classify(picture)
        if not np.isfinite(result.confidence).all():
            return "the confidences are not finite"
    return ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--part", default="1/1", help="every Nth cfg, starting from the Kth, as K/N")
    parser.add_argument("--match", nargs="+", default=[""], help="only the cfgs whose path holds one of these")
    parser.add_argument("--size", type=int, help="shrink the input to this side, where the layers allow it")
    parser.add_argument("--most-bflops", type=float, default=float("inf"), help="skip larger nets")
    parser.add_argument("--most-mib", type=float, default=float("inf"), help="skip nets with larger weights")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--device")
    parser.add_argument("--verbose", action="store_true", help="print every cfg, with its time and warnings")
    options = parser.parse_args()
    if not options.verbose:
        warnings.simplefilter("ignore", darkcl.DarkclWarning)

    folder, (part, parts) = REFERENCE / "cfg", map(int, options.part.split("/"))
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*.cfg"))
    names = [name for name in names if any(text in name for text in options.match)][part - 1 :: parts]
    if not names:
        sys.exit(f"no such cfg is in {folder}")
    failed = skipped = 0
    for name in names:
        start = time.perf_counter()
        try:
            lowered = lowered_at(DarknetModel(read_cfg(folder / name)), options.size)
            bflops = sum(layer.operations for layer in lowered.layers) / 1e9
            if bflops > options.most_bflops or lowered.parameter_count / 2**18 > options.most_mib:
                skipped += 1
                continue
            fault = run(folder / name, lowered, options)
        except darkcl.DarkclError as error:
            fault = str(error)
        failed += bool(fault)
        if fault or options.verbose:
            print(f"{name}: {fault or 'finite'} ({time.perf_counter() - start:.1f} s)", flush=True)
    print(f"{len(names) - failed - skipped} finite, {failed} failed, {skipped} skipped")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
