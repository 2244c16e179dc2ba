"""How close `detector demo` comes to the rate of its slowest stage, and whether its memory stays flat.

    python benchmarks/video.py rate [NET...] [--frames N]
    python benchmarks/video.py memory [NET] [--frames 10000]

The video is 1080p H.264 of a photo that pans. The demo draws the boxes and writes an .mp4. Linux only.
"""

import argparse
import itertools
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import av
import numpy as np
from nets import NETS, REFERENCE
from PIL import Image

import darkcl
from darkcl.inference.executor import execute
from darkcl.network import predictor_of
from darkcl.video.detection import open_video
from darkcl.video.source import VideoSource
from darkcl.video.writer import VideoWriter

LOOP = 50  # Distinct frames, which the video repeats.
WARM_UP = 10


def write_video(path: Path, frames: int) -> None:
    with Image.open(REFERENCE / "images/dog.jpg") as image:
        photo = np.asarray(image.resize((1920 + 4 * LOOP, 1080)))
    with av.open(path.with_stem("loop"), "w") as loop:
        stream = loop.add_stream("libx264", 30, {"preset": "veryfast"}, width=1920, height=1080)
        for index in range(LOOP):
            loop.mux(stream.encode(av.VideoFrame.from_ndarray(photo[:, 4 * index :][:, :1920].copy())))
        loop.mux(stream.encode())
    with av.open(path, "w") as video:
        for repeat in range(-(-frames // LOOP)):
            with av.open(path.with_stem("loop")) as loop:
                given = loop.streams.video[0]
                stream = video.streams[0] if repeat else video.add_stream_from_template(given)
                shift = round(repeat * LOOP / 30 / given.time_base)
                for packet in filter(lambda packet: packet.size, loop.demux()):
                    packet.pts, packet.dts, packet.stream = packet.pts + shift, packet.dts + shift, stream
                    video.mux(packet)


def measured(work, count: int) -> tuple[float, float]:
    """Frames a second, and processor milliseconds a frame."""
    wall, processor = time.perf_counter(), time.process_time()
    work()
    return count / (time.perf_counter() - wall), (time.process_time() - processor) * 1e3 / count


def stages_alone(net: darkcl.Network, video: Path, thresh: float) -> dict[str, tuple[float, float]]:
    source, job = open_video(video, predictor_of(net), {"thresh": thresh})
    count = source.length
    with closing(source.frames()) as decoded:
        loop = list(itertools.islice(decoded, LOOP))
    found = [done.result for done in execute(job, enumerate(each.pixels for each in loop))]
    pictures = [loop[index % LOOP].pixels for index in range(count)]
    writer = VideoWriter(str(video.with_stem("alone")), source)
    frames = [writer.draw(*pair) for pair in zip(loop, found, strict=True)]
    ticks = frames[1].pts

    def detect():
        return sum(1 for _ in execute(job, enumerate(pictures)))

    def draw():
        for index in range(count):
            writer.draw(loop[index % LOOP], found[index % LOOP])

    def encode():
        with closing(writer):
            for index in range(count):
                frames[index % LOOP].pts = index * ticks
                writer.write(frames[index % LOOP])

    stages = {
        "decode": lambda: sum(1 for _ in VideoSource(video).frames()),
        "detect": detect,
        "draw": draw,
        "encode": encode,
    }
    return {name: measured(work, count) for name, work in stages.items()}


def demo_frames(files: tuple[Path, Path], video: Path, thresh: float):
    """Runs the real command, and gives its process id as each frame is printed."""
    (data := video.with_suffix(".data")).write_text(f"names = {REFERENCE / 'cfg/data/coco.names'}\n")
    flags = ["-out_filename", video.with_stem("out"), "-thresh", str(thresh)]
    command = [sys.executable, "-m", "darkcl", "detector", "demo", data, *files, video, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        yield from (child.pid for line in child.stdout if line.startswith(b"FPS:"))
    if child.returncode:
        sys.exit("the demo failed")


def threshold_for(name: str, net: darkcl.Network) -> float:
    """Random weights get the threshold that leaves a few boxes to draw."""
    if NETS[name].trained:
        return 0.25
    return float(net.detect(REFERENCE / "images/dog.jpg", 0.1).confidence[:5].min())


def rate(name: str, video: Path) -> None:
    files = NETS[name].cfg, NETS[name].weights(video.parent)
    net = darkcl.load(*files)
    thresh = threshold_for(name, net)
    stages = stages_alone(net, video, thresh)
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    times = [time.perf_counter() for _ in demo_frames(files, video, thresh)]
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    whole = (len(times) - 1 - WARM_UP) / (times[-1] - times[WARM_UP])
    stages["demo"] = whole, (sum(after[:2]) - sum(before[:2])) * 1e3 / len(times)
    print(f"{NETS[name].title} on {net.device}, {len(times)} frames")
    for stage, (frames_a_second, processor_ms) in stages.items():
        print(f"  {stage:7}{frames_a_second:8.1f} frames/s{processor_ms:8.1f} processor ms a frame")
    slowest = min(each for stage, (each, _) in stages.items() if stage != "demo")
    print(f"  the demo runs at {whole / slowest:.0%} of its slowest stage")


def memory(name: str, video: Path) -> None:
    files = NETS[name].cfg, NETS[name].weights(video.parent)
    resident = [
        int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
        for pid in demo_frames(files, video, threshold_for(name, darkcl.load(*files)))
    ]
    print(f"{NETS[name].title}, {len(resident)} frames. Resident MiB in each tenth of the run:")
    tenths = np.array_split(resident, 10)
    print("  median ", *(f"{statistics.median(each):5.0f}" for each in tenths))
    print("  largest", *(f"{each.max():5.0f}" for each in tenths))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["rate", "memory"])
    parser.add_argument("nets", nargs="*", default=["fastest"], help=", ".join(NETS))
    parser.add_argument("--frames", type=int)
    arguments = parser.parse_args()
    measure, frames = {"rate": (rate, 300), "memory": (memory, 10_000)}[arguments.what]
    with tempfile.TemporaryDirectory() as folder:
        write_video(video := Path(folder) / "in.mp4", arguments.frames or frames)
        for name in arguments.nets:
            measure(name, video)


if __name__ == "__main__":
    main()
