"""Time darkcl beside its peers in one run, and check that they give the same answers.

    python benchmarks/compare.py [--device N] [--precision fp32 fp16] [--batch 1 32] [--nets v3 v4] [--memory]

A GPU is compared with PyTorch and cuDNN, with inputs and outputs on the device. A CPU is compared with OpenCV 4, ONNX
Runtime and, if it is installed, OpenVINO, from a host array to host arrays.
"""

import argparse
import itertools
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np
from cpu_peers import OnnxRuntimePeer, OpenCvPeer, OpenVinoPeer, objectness_of
from nets import MORE_NETS, NETS, REFERENCE, pictures

import darkcl
from darkcl.device.device import open_device
from darkcl.inference.timing import median_ms, resident_forward

ROUNDS = 5
# The error's root mean square, over that of the difference between two pictures' answers.
# OpenCV's batch norm adds 1e-6 where Darknet's adds 1e-5.
TOLERANCE = {"PyTorch fp32": 1e-3, "PyTorch fp16": 0.1, "OpenCV fp32": 1e-2, "ONNX Runtime fp32": 1e-3}
TOLERANCE["OpenVINO fp32"] = 1e-3
CPU_PEERS = {"opencv": OpenCvPeer, "onnxruntime": OnnxRuntimePeer, "openvino": OpenVinoPeer}


def distance(a, b):
    return float(np.sqrt(sum(np.square(x - y, dtype=np.float64).sum() for x, y in zip(a, b, strict=True))))


def compare(net, weights, precision, batch, device, peer_types, seconds):
    """Milliseconds for each engine, and each peer's error."""
    on_gpu = open_device(device).target.kind == "GPU"
    x = pictures("dog.png", net.size, batch)
    ours = darkcl.load(net.cfg, weights, device=device, precision=precision, size=(net.size, net.size))
    answers = [ours.forward(x), ours.forward(pictures("horses.jpg", net.size, batch))]
    answer, other_answer = answers if on_gpu else ([objectness_of(net.cfg, heads)] for heads in answers)
    shape = ours._shape._replace(n=batch)
    runs = {"darkcl": resident_forward(ours._predictor.runner, shape, x) if on_gpu else lambda: ours.forward(x)}
    if ours._predictor.runner.precision != precision:
        sys.exit(f"{net.title} ran in {ours._predictor.runner.precision}, not {precision}")
    errors = {}
    for peer_type in peer_types:
        peer = peer_type(net.cfg, weights, x, precision)
        theirs = peer.outputs() if on_gpu else [peer.objectness()]
        errors[peer.name], other = (
            distance(theirs, each) / distance(answer, other_answer) for each in (answer, other_answer)
        )
        if not errors[peer.name] <= TOLERANCE[f"{peer.name} {precision}"] < other:
            sys.exit(
                f"{net.title}: {peer.name} differs by {errors[peer.name]:.1e}, and by {other:.1e} for another picture"
            )
        runs[peer.name] = peer.run
        if on_gpu and precision == "fp16":
            runs["cuDNN convolutions"] = peer.convolutions_alone()
    if on_gpu and batch == 1 and ours.task == "detect":
        photo = (pictures("dog.png", 640)[0, :, :480] * 255).astype(np.uint8).transpose(1, 2, 0).copy()
        best = ours.detect(photo, 0.05, nms=0).confidence[:101]  # Random weights score more boxes than a photo has.
        if len(best):
            runs["to boxes"] = lambda: ours.detect(photo, float(best[-1]))
    # The engines take turns, so that a busy moment on the machine falls on all alike.
    rounds = [{name: median_ms(run, seconds / ROUNDS) for name, run in runs.items()} for _ in range(ROUNDS)]
    return {name: median(each[name] for each in rounds) for name in runs}, errors


def peak_memory(statement, net, weights):
    """MiB of resident memory at the peak of a new process that runs the net twice."""
    program = (
        f"import numpy, re; cfg, weights = {str(net.cfg)!r}, {str(weights)!r}\n"
        f"x = numpy.ones((1, 3, {net.size}, {net.size}), 'f4')\n{statement}\nrun(); run()\n"
        "print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )
    return int(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout) / 1024


def print_memory(net, weights, device):
    ours = f"import darkcl; net = darkcl.load(cfg, weights, device={device!r}); run = lambda: net.forward(x)"
    theirs = (
        "import cv2; net = cv2.dnn.readNetFromDarknet(cfg, weights)\n"
        "run = lambda: (net.setInput(x), net.forward(net.getUnconnectedOutLayersNames()))"
    )
    peaks = [peak_memory(statement, net, weights) for statement in (ours, theirs)]
    print(f"{net.title}, peak process memory: darkcl {peaks[0]:.0f} MiB, OpenCV {peaks[1]:.0f} MiB")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--precision", nargs="+", choices=["fp32", "fp16"])
    parser.add_argument("--batch", nargs="+", type=int)
    parser.add_argument("--nets", nargs="+", choices=NETS | MORE_NETS)
    parser.add_argument("--peers", nargs="+", choices=CPU_PEERS)
    parser.add_argument("--seconds", type=float, default=2, help="to time each engine for, in each case")
    parser.add_argument("--memory", action="store_true", help="also compare peak process memory with OpenCV's (Linux)")
    parser.add_argument("--keep", type=Path, help="a folder to keep the random weights in")
    options = parser.parse_args()
    if not REFERENCE.is_dir():
        print(f"Skipped: the reference data is not at {REFERENCE}. Set DARKCL_REFERENCE.")
        return

    target = open_device(options.device).target
    print(f"{target.name}, {target.compute_units} compute units; {target.platform} {target.driver}")
    if target.kind == "GPU":
        from torch_peer import TorchPeer

        peers, defaults = [TorchPeer], (["fp32", "fp16"], ["v4-tiny", "v3", "v4"], [1, 32])
    else:
        installed = [name for name in CPU_PEERS if name != "openvino" or find_spec(name)]
        peers = [CPU_PEERS[name] for name in options.peers or installed]
        defaults = ["fp32"], list(NETS), [1]
    precisions, names, batches = (
        options.precision or defaults[0],
        options.nets or defaults[1],
        options.batch or defaults[2],
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or Path(scratch)
        for precision in precisions:
            print(f"\n{precision.upper()}, milliseconds for a batch. A ratio is the other's time over darkcl's.")
            ratios = []
            for name, batch in itertools.product(names, batches):
                net = (NETS | MORE_NETS)[name]
                times, errors = compare(
                    net, net.weights(folder), precision, batch, options.device, peers, options.seconds
                )
                ours, to_boxes = times.pop("darkcl"), times.pop("to boxes", None)
                cells = [
                    f"{net.title}{' (random weights)' * (not net.trained)}",
                    f"batch {batch}",
                    f"darkcl {ours:.3f}",
                ]
                cells += [f"{other} {ms:.3f} ({ms / ours:.2f}x)" for other, ms in times.items()]
                cells += [f"error against {other} {error:.0e}" for other, error in errors.items()]
                cells += [f"640x480 to boxes {to_boxes - ours:+.3f}"] if to_boxes else []
                print(" | ".join(cells), flush=True)
                ratios.append(min(times[peer.name] for peer in peers) / ours)
            print(f"Against the faster peer: geometric mean {geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
        print("\nAn error is relative to the difference between two pictures. Each check failed for the other picture.")
        if options.memory:
            print_memory(net, net.weights(folder), options.device)


if __name__ == "__main__":
    main()
