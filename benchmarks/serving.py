"""Load `darkcl serve` on loopback, check every reply, and compare its rate with `detect` on the same JPEGs.

    python benchmarks/serving.py [--model NAME] [--clients 64] [--seconds 300] [--device N] [--fp16]

MODEL is a folder of the reference data's `models`. The clients run in this process, and take their share of the cores.
"""

import argparse
import asyncio
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from nets import REFERENCE

import darkcl

_THRESHOLD = 0.45


def request_for(jpeg):
    """DeepStack's form, as bytes, so that a client costs little."""
    body = b'--x-x\r\nContent-Disposition: form-data; name="image"; filename="a.jpg"\r\n\r\n%b\r\n--x-x--\r\n' % jpeg
    head = (
        "POST /v1/vision/detection HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=x-x\r\n"
    )
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def exchange(reader, writer, request):
    writer.write(request)
    head = await reader.readuntil(b"\r\n\r\n")
    return json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1])))


def is_right(answer, found, tolerance):
    """A box within the tolerance of the threshold may come or go with the batch size."""
    got = [each["confidence"] for each in answer.get("predictions", [])]
    size = max(len(got), len(found))
    got, wanted = (
        np.pad(np.float32(each), (0, size - len(each)), constant_values=_THRESHOLD) for each in (got, found.confidence)
    )
    return answer["success"] and bool((abs(got - wanted) <= tolerance).all())


async def load(port, requests, clients, seconds):
    """Each reply, with the index of its picture and its seconds."""
    replies, deadline = [], time.perf_counter() + seconds

    async def client(index):
        connection = await asyncio.open_connection("127.0.0.1", port)
        while (start := time.perf_counter()) < deadline:
            index = (index + 1) % len(requests)
            replies.append((index, await exchange(*connection, requests[index]), time.perf_counter() - start))
        connection[1].close()

    await asyncio.gather(*map(client, range(clients)))
    return replies


async def lone_cost(port, net, jpegs):
    """The median seconds that a lone request takes beyond `detect` on the same bytes, which runs just before it."""
    connection, extra = await asyncio.open_connection("127.0.0.1", port), []
    for jpeg in jpegs * 8:
        request, start = request_for(jpeg), time.perf_counter()
        net.detect(jpeg, _THRESHOLD)
        middle = time.perf_counter()
        await exchange(*connection, request)
        extra.append(time.perf_counter() - 2 * middle + start)
    connection[1].close()
    return np.median(extra)


def resident_mib(pid):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="yolo-fastest-1.1-xl")
    parser.add_argument("--clients", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--device")
    parser.add_argument("--fp16", action="store_true")
    options = parser.parse_args()
    if not REFERENCE.is_dir():
        print(f"Skipped: the reference data is not at {REFERENCE}. Set DARKCL_REFERENCE.")
        return
    folder, paths = (
        REFERENCE / "models" / options.model,
        sorted((REFERENCE / "datasets/coco-val-subset").rglob("*.jpg")),
    )
    net = darkcl.load(folder, device=options.device, precision="fp16" if options.fp16 else "fp32")
    jpegs, expected = [path.read_bytes() for path in paths], net.detect(paths, _THRESHOLD)
    flags = ["-fp16"] * options.fp16 + ["-i", options.device] * bool(options.device)
    command = [sys.executable, "-m", "darkcl", "serve", folder, "-port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            port = int(next(line for line in server.stderr if line.startswith("HTTP: ")).rpartition(":")[2])
            print(f"{net.device}; a lone request adds {asyncio.run(lone_cost(port, net, jpegs)) * 1e3:.2f} ms")
            ratios, latencies, wrong = [], [], 0
            for _ in range(5):  # The two take turns, so that a busy moment falls on both alike.
                start = time.perf_counter()
                direct = len(net.detect(paths * 8, _THRESHOLD)) / (time.perf_counter() - start)
                start = time.perf_counter()
                replies = asyncio.run(load(port, list(map(request_for, jpegs)), options.clients, options.seconds / 5))
                served = len(replies) / (time.perf_counter() - start)
                wrong += sum(
                    not is_right(answer, expected[i], 1e-2 if options.fp16 else 1e-5) for i, answer, _ in replies
                )
                latencies += [seconds for _, _, seconds in replies]
                ratios.append(served / direct)
                print(f"served {served:.1f}/s, detect {direct:.1f}/s, server memory {resident_mib(server.pid):.0f} MiB")
        finally:
            server.terminate()
    print(f"{len(latencies)} replies, {wrong} wrong; {np.median(ratios):.0%} of detect's rate", end="; ")
    print(f"99th percentile {np.percentile(latencies, 99) * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
