"""One net's forward pass on two drivers in turn: by default, YOLOv4-tiny on the PoCL wheel and on Debian's PoCL."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from nets import NETS, pictures

import darkcl
from darkcl.device.device import open_device


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", nargs=2, default=["PoCL 3.0-rc2", "debian"], help="as -i names them")
    parser.add_argument("--net", choices=NETS, default="v4-tiny")
    parser.add_argument("--rounds", type=int, default=40)
    options = parser.parse_args()

    net = NETS[options.net]
    x = pictures("dog.jpg", net.size)
    with tempfile.TemporaryDirectory() as folder:
        weights = net.weights(Path(folder))
        networks = [darkcl.load(net.cfg, weights, device=each, size=(net.size, net.size)) for each in options.devices]
        for first, second in zip(*(network.forward(x) for network in networks), strict=True):
            np.testing.assert_allclose(first, second, rtol=1e-3, atol=1e-3)

    seconds: list[list[float]] = [[], []]
    for _ in range(options.rounds):  # In turn, so that both meet the same load on the machine.
        for network, times in zip(networks, seconds, strict=True):
            start = time.perf_counter()
            network.forward(x)
            times.append(time.perf_counter() - start)

    medians = [statistics.median(times) for times in seconds]
    for device, median in zip(options.devices, medians, strict=True):
        target = open_device(device).target
        print(f"{target.title}: {median * 1000:.1f} ms, target {target.cpu_target}, width {target.vector_width}")
    print(f"{net.title}: the first runs at {medians[1] / medians[0]:.2f} of the second's speed; outputs agree")


if __name__ == "__main__":
    main()
