"""Build a variant's programs, check them against NumPy, and remember the outcome with the binaries it holds for."""

import hashlib
import io
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from darkcl.device import cache
from darkcl.device.device import Device, LaunchError, Program
from darkcl.device.target import Quirk, Target
from darkcl.errors import DeviceError
from darkcl.kernels.launch import Site, Variant
from darkcl.runtime.trial import Trial, small_case, sources

FORMAT = 1  # Part of each file's name, so that another version's files are never read.

_BUILDS_WHEN_NOT_REPEATABLE = 4


@dataclass(frozen=True)
class Job:
    site: Site[Any]
    variant: Variant[Any]
    target: Target
    sources: dict[str, str]

    @cached_property
    def key(self) -> str:
        """Jobs with one key run the same programs on the same driver, so one verdict serves them all."""
        identity = [self.target.platform, self.target.name, self.target.driver, self.target.profile]
        return hashlib.sha256("\n".join([*identity, *sorted(self.sources)]).encode()).hexdigest()[:40]


@dataclass
class Verdict:
    fault: str = ""  # Empty if the programs are right.
    single_items: bool = False  # Whether they launch only in work-groups of one.
    binaries: dict[str, bytes] = field(default_factory=dict)


def judge(device: Device, job: Job) -> tuple[Verdict, dict[str, Program]]:
    attempts = _BUILDS_WHEN_NOT_REPEATABLE if Quirk.COMPILER_NOT_REPEATABLE in job.target.quirks else 1
    fault = ""
    for _ in range(attempts):
        try:
            programs = {digest: device.build(text) for digest, text in job.sources.items()}
            single_items = _try_out(device, job, programs)
        except DeviceError as error:
            fault = str(error)
        else:
            return Verdict(
                "", single_items, {digest: device.binary(each) for digest, each in programs.items()}
            ), programs
    return Verdict(fault), {}


def _try_out(device: Device, job: Job, programs: dict[str, Program]) -> bool:
    site, arrays = small_case(job.site, job.variant, job.target)
    trial, launches = Trial(device, site, arrays), job.variant.launches(site, job.target)
    assert sources(launches).keys() == programs.keys()
    try:
        trial.verify(trial.calls(launches, programs))
    except LaunchError:
        trial.verify(trial.calls(launches, programs, single_items=True))
        return True
    return False


def _file(job: Job) -> str:
    return f"kernels-{FORMAT}/{job.key}"


def remember(job: Job, verdict: Verdict) -> None:
    sizes = {digest: len(binary) for digest, binary in verdict.binaries.items()}
    head = json.dumps({"fault": verdict.fault, "single_items": verdict.single_items, "sizes": sizes})
    cache.remember(_file(job), b"".join([head.encode(), b"\n", *verdict.binaries.values()]))


def recall(job: Job) -> Verdict | None:
    if (payload := cache.recall(_file(job))) is None:
        return None
    stream = io.BytesIO(payload)
    head = json.loads(stream.readline())
    return Verdict(head["fault"], head["single_items"], {key: stream.read(size) for key, size in head["sizes"].items()})


def forget(job: Job) -> None:
    cache.forget(_file(job))
