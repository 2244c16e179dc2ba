"""Make the real driver misbehave in the ways that others are known to."""

import os
import re
import shutil
import signal
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pyopencl as cl
import pytest
from support import conv, net, random_picture, rows_of, section, write_model

import darkcl
from darkcl.device import device as device_module
from darkcl.device.cache import cache_folder
from darkcl.device.device import Device, open_device
from darkcl.graph.core import Shape
from darkcl.graph.expression import COPY
from darkcl.kernels.launch import OUTPUT, Site, dense
from darkcl.kernels.pointwise import Elementwise
from darkcl.runtime import engine as engine_module
from darkcl.runtime.trial import sources
from darkcl.runtime.verdicts import Job

# As few different kernels as a detector can have, since each is compiled several times.
SMALL_DETECTOR = (
    net(12, 8) + conv(8) + conv(8, 1, activation="linear") + section("yolo", anchors="4,6", classes=3, num=1)
)

COPYING = Site(COPY, (dense(0, Shape(1, 5, 20, 7)),), dense(OUTPUT, Shape(1, 5, 20, 7)))


def copying_job(target, variant=None):
    variant = variant or Elementwise(1)
    return Job(COPYING, variant, target, sources(variant.launches(COPYING, target)))


@dataclass(frozen=True)
class Fatal(Elementwise):
    """Sends a signal to the process that checks it, the first `times` that any does."""

    risky = True

    signal: int = 0
    tally: str = ""
    times: int = 99

    def stand_in(self, site, target):
        with Path(self.tally).open("ab") as tally:
            fatal = tally.tell() < self.times
            tally.write(b".")
        if fatal:
            os.write(2, b"LLVM ERROR: out of registers\n")
            os.abort() if self.signal == signal.SIGABRT else os.kill(os.getpid(), self.signal)
        return site


def reopened(*quirks, **limits):
    """The device in a context of its own, with more quirks or other limits."""
    device = open_device()
    target = replace(device.target, quirks=device.target.quirks | {*quirks}, **limits)
    return Device(device._handle, target, device.index)


def built(device, launches, edit=lambda source: source):
    return {digest: device.build(edit(text)) for digest, text in sources(launches).items()}


def driver_error(code):
    return cl.RuntimeError(cl._cl._ErrorRecord(routine="injected", code=code, msg=""))


def kernel_name(source):
    return re.search(r"^kernel\b[^{]*?void (\w+)", source, re.MULTILINE)[1]


def starting_with(statements, source):
    return re.sub(r"^kernel\b[^{]*\{", lambda match: match[0] + statements, source, flags=re.MULTILINE)


class Driver:
    """The real driver as a new user has it, with an empty cache, and with every check in this process."""

    def __init__(self, monkeypatch, folder):
        self.monkeypatch, self.built = monkeypatch, []
        self.edit = lambda source: source
        self.model = write_model(folder, SMALL_DETECTOR, "small")
        self.right_boxes = self.boxes()
        assert len(self.right_boxes) > 10
        build = Device.build

        def edited_build(device, source):
            self.built.append(kernel_name(source))
            return build(device, self.edit(source))

        monkeypatch.setattr(Device, "build", edited_build)
        monkeypatch.setattr(engine_module, "judge_in_workers", lambda device, jobs: ((job, None) for job in jobs))
        monkeypatch.setenv("DARKCL_CACHE", str(folder / "cache"))
        self.restart()

    def restart(self, cold=False):
        """Forget all but the cache, as a new process would. With `cold`, that too."""
        if cold:
            shutil.rmtree(cache_folder(), ignore_errors=True)
        self.monkeypatch.setattr(device_module, "_opened", {})
        self.built.clear()

    def boxes(self, network=None):
        return rows_of((network or darkcl.load(*self.model)).detect(random_picture(), nms=0))

    def spoil(self, names, edit):
        self.edit = lambda source: edit(source) if kernel_name(source) in names else source


@contextmanager
def refusing(code, when):
    """Launches fail with `code` if `when(kernel's name, work-group size)`."""
    enqueue = cl.enqueue_nd_range_kernel

    def refuse(queue, kernel, items, group, *rest):
        if when(kernel.function_name, group[0]):
            raise driver_error(code)
        return enqueue(queue, kernel, items, group, *rest)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cl, "enqueue_nd_range_kernel", refuse)
        patch.setattr(device_module, "direct_enqueue", lambda: lambda *_: -1)  # Then pyopencl is asked.
        yield
