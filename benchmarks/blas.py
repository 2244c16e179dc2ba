"""Time darkcl.blas beside its peers in one run, with the answers compared.

    pip install threadpoolctl    # For a CPU.
    python benchmarks/blas.py

On a GPU the peers are cuBLAS, through PyTorch with TF32 off, and CLBlast if its library is installed. On a CPU the
peer is NumPy. All arrays stay on the device. A time is that of one call in a long run of them, so it includes the
host's share where that is the longer.
"""

import argparse
import ctypes
import ctypes.util
import os
import sys
import time
from functools import partial
from statistics import geometric_mean

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from darkcl import blas
from darkcl.device.device import open_device

SQUARES = [(size,) * 3 for size in (256, 512, 1024, 2048, 4096)]
# Filters, pixels and depth, as Darknet multiplies them: YOLOv3's layers at 416, for one picture and for 32.
LAYERS = [(64, 43264, 288), (128, 10816, 576), (256, 2704, 1152), (512, 676, 2304), (1024, 169, 4608), (128, 2704, 256)]
LAYERS += [(256, 32 * 2704, 1152), (512, 32 * 676, 2304), (1024, 32 * 169, 4608), (128, 32 * 2704, 256)]
TOLERANCE = {"float32": 1e-5, "float16": 2e-3}

CLBLAST = os.environ.get("CLBLAST_LIBRARY") or ctypes.util.find_library("clblast")
ROW_MAJOR, PLAIN, UPPER, NOT_UNIT, LEFT = 101, 111, 121, 131, 141  # CLBlast's enums.


def seconds_per_call(call, finish, budget, on_gpu):
    def timed(count):
        start = time.perf_counter()
        for _ in range(count):
            call()
        finish()
        return (time.perf_counter() - start) / count

    if not on_gpu:
        time.sleep(0.2)  # OpenBLAS's threads spin for a while after its last call.
    timed(1)
    return timed(max(1, min(300, int(budget / timed(1)))))


def race(runs, seconds, on_gpu):
    """The engines take turns, so that a busy moment on the machine falls on all alike."""
    rounds = [{name: seconds_per_call(*run, seconds / 3, on_gpu) for name, run in runs.items()} for _ in range(3)]
    return {name: float(np.median([each[name] for each in rounds])) for name in runs}


def clblast_call(name, queue, options, sizes, *operands):
    """A float32 routine on row-major matrices. `operands` are its factors and arrays, in its order."""
    size, pointer = ctypes.c_size_t, ctypes.c_void_p
    arguments = [ROW_MAJOR, *options, *map(size, sizes)]
    for x in operands:
        arguments += [ctypes.c_float(x)] if np.isscalar(x) else [pointer(x.data.int_ptr), size(0), size(x.shape[1])]
    function = getattr(ctypes.CDLL(CLBLAST), f"CLBlastS{name}")
    return partial(function, *arguments, ctypes.byref(pointer(queue.int_ptr)), None)


def clblast(queue, a, b):
    if not CLBLAST or a.dtype != np.float32:
        return {}
    c = cl_array.empty(queue, (len(a), b.shape[1]), a.dtype)
    sgemm = clblast_call("gemm", queue, (PLAIN, PLAIN), (*c.shape, len(b)), 1, a, b, 0, c)
    return {"CLBlast": (sgemm, queue.finish, c.get)}


def cublas(a, b):
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    a, b = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
    c = a @ b
    return {"cuBLAS": (lambda: torch.mm(a, b, out=c), torch.cuda.synchronize, lambda: c.cpu().numpy())}


def openblas(a, b):
    c = a @ b
    return {"NumPy": (lambda: np.matmul(a, b, out=c), lambda: None, lambda: c)}


def compare_product(queue, on_gpu, sizes, dtype, seconds):
    m, n, depth = sizes
    noise = np.random.default_rng(0).standard_normal(1_000_003, np.float32).astype(dtype)
    a, b = np.resize(noise, (m, depth)), np.resize(noise[::-1], (depth, n))
    left, right = cl_array.to_device(queue, a), cl_array.to_device(queue, b)
    c = blas.gemm(left, right)
    peers = cublas(a, b) | clblast(queue, left, right) if on_gpu else openblas(a, b)
    runs = {"darkcl": (lambda: blas.gemm(left, right, c), queue.finish), **{name: p[:2] for name, p in peers.items()}}
    times, ours = race(runs, seconds, on_gpu), c.get()[::7].astype(np.float32)
    for name, (*_, answer) in peers.items():
        if not np.linalg.norm(answer()[::7] - ours) <= TOLERANCE[dtype] * np.linalg.norm(ours):
            sys.exit(f"{name} gives another answer for {sizes}")
    return times


def print_products(queue, on_gpu, dtype, seconds):
    print(f"\n{dtype}, microseconds. A ratio is the other's time over darkcl's.")
    ratios = {}
    for sizes in SQUARES + LAYERS:
        times = compare_product(queue, on_gpu, sizes, dtype, seconds)
        ours = times.pop("darkcl")
        cells = ["x".join(map(str, sizes)), f"darkcl {ours * 1e6:.0f} ({2e-12 * np.prod(sizes) / ours:.2f} TFLOP/s)"]
        print(" | ".join(cells + [f"{name} {t * 1e6:.0f} ({t / ours:.2f}x)" for name, t in times.items()]), flush=True)
        for name, theirs in times.items():
            ratios.setdefault(name, []).append(theirs / ours)
    print("Geometric means:", ", ".join(f"{name} {geometric_mean(each):.2f}" for name, each in ratios.items()))


def compare_structured(queue, on_gpu, n, seconds):
    """For each routine, darkcl's time and CLBlast's."""
    noise = np.random.default_rng(0).standard_normal((n, n), np.float32)
    # a is near the identity, so that thousands of calls in place leave the numbers finite.
    a = cl_array.to_device(queue, np.eye(n, dtype=np.float32) + noise / np.float32(1000 * n**0.5))
    b, ours, theirs = (cl_array.to_device(queue, noise) for _ in range(3))
    triangle = LEFT, UPPER, PLAIN, NOT_UNIT
    calls = {
        "symm": (partial(blas.symm, a, b, ours), (LEFT, UPPER), (a, b, 0, theirs)),
        "syrk": (partial(blas.syrk, b, ours), (UPPER, PLAIN), (b, 0, theirs)),
        "trmm": (partial(blas.trmm, a, ours), triangle, (a, theirs)),
        "trsm": (partial(blas.trsm, a, ours), triangle, (a, theirs)),
    }
    for name, (call, options, operands) in calls.items():
        peer = clblast_call(name, queue, options, (n, n), 1, *operands)
        for output, each in ((ours, call), (theirs, peer)):
            output.set(noise)
            each()
        if not np.linalg.norm(theirs.get() - ours.get()) <= TOLERANCE["float32"] * np.linalg.norm(ours.get()):
            sys.exit(f"CLBlast gives another answer for {name} at {n}")
        yield name, *race({"darkcl": (call, queue.finish), "CLBlast": (peer, queue.finish)}, seconds, on_gpu).values()


def print_structured(queue, on_gpu, seconds):
    print("\nSquare float32 matrices, microseconds. A ratio is CLBlast's time over darkcl's.")
    for n, _, _ in SQUARES:
        times = compare_structured(queue, on_gpu, n, seconds)
        print(n, *(f"| {name} {ours * 1e6:.0f} ({theirs / ours:.2f}x)" for name, ours, theirs in times), flush=True)


def print_bandwidths(queue, on_gpu, seconds):
    side = 16384 if on_gpu else 8192
    ones = np.ones(side * side, np.float32)
    x, y = cl_array.to_device(queue, ones), cl_array.to_device(queue, ones)
    matrix, vector, out = x.reshape(side, side), y[:side].copy(), y[:side].copy()
    if not blas.dot(x, y).get() == side * side == blas.gemv(matrix.T, vector).get().sum():
        sys.exit("dot or gemv is wrong")
    # Each with how many times it moves an array's bytes.
    work = {
        "the driver's copy": (lambda: cl.enqueue_copy(queue, y.data, x.data), 2),
        "copy": (lambda: blas.copy(x, y), 2),
        "axpy": (lambda: blas.axpy(x, y, 0.5), 3),
        "dot": (lambda: blas.dot(x, y), 2),
        "gemv": (lambda: blas.gemv(matrix, vector, out), 1),
        "gemv, transposed": (lambda: blas.gemv(matrix, vector, out, trans=True), 1),
    }
    times = race({name: (call, queue.finish) for name, (call, _) in work.items()}, seconds, on_gpu)
    rates = {name: passes * x.nbytes / times[name] / 1e9 for name, (_, passes) in work.items()}
    copying = max(rates["the driver's copy"], rates["copy"])
    print(f"\nArrays of {x.nbytes >> 20} MiB, in GB/s and as a share of the faster copy.")
    print(" | ".join(f"{name} {rate:.0f} ({rate / copying:.0%})" for name, rate in rates.items()))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=0.3, help="to time each engine for, in each case")
    seconds, device = parser.parse_args().seconds, open_device()
    queue, on_gpu = cl.CommandQueue(device._context), device.target.kind == "GPU"
    print(device.target.title)
    if not on_gpu:
        from threadpoolctl import threadpool_info

        print(*(f"{each['internal_api']} {each['version']}, {each.get('architecture')}" for each in threadpool_info()))
    for dtype in ["float32", "float16"] if on_gpu else ["float32"]:
        print_products(queue, on_gpu, dtype, seconds)
    if on_gpu and CLBLAST:
        print_structured(queue, on_gpu, seconds)
    print_bandwidths(queue, on_gpu, seconds)


if __name__ == "__main__":
    main()
