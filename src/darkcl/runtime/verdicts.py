"""Build a variant's programs, check them against NumPy, and cache the verdict together with their binaries."""

import io
import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from darkcl.device import cache
from darkcl.device.device import Device, LaunchError, OutOfMemoryError, Program
from darkcl.device.target import Quirk, Target
from darkcl.errors import DeviceError
from darkcl.kernels.launch import Site, Variant
from darkcl.runtime.trial import TimedOutError, Trial, small_case, sources

FORMAT = 1  # Part of each file's name, so that another version's files are never read.

_BUILDS_WHEN_NOT_REPEATABLE = 6


@dataclass(frozen=True)
class Job:
    site: Site[Any]
    variant: Variant[Any]
    target: Target
    sources: dict[str, str]

    @cached_property
    def key(self) -> str:
        """Jobs with the same key run the same programs on the same driver, so one verdict serves them all."""
        return cache.digest(*self.target.identity, self.target.profile, *sorted(self.sources))


@dataclass
class Verdict:
    fault: str = ""  # Empty if the programs are right.
    single_items: bool = False  # Whether they launch only in work-groups of one.
    binaries: dict[str, bytes] = field(default_factory=dict)
    lasting: bool = True  # False if the kernel may not be to blame, so that a later run should try again.

    def without_binaries(self) -> "Verdict":
        return replace(self, binaries=dict.fromkeys(self.binaries, b""))


def builds_allowed(target: Target) -> int:
    return _BUILDS_WHEN_NOT_REPEATABLE if Quirk.COMPILER_NOT_REPEATABLE in target.quirks else 1


def judge(device: Device, job: Job) -> tuple[Verdict, dict[str, Program]]:
    for _ in range(builds_allowed(job.target)):
        try:
            programs = {digest: device.build(text) for digest, text in job.sources.items()}
            single_items = _try_out(device, job, programs)
        except DeviceError as error:
            failure = Verdict(str(error), lasting=not isinstance(error, OutOfMemoryError | TimedOutError))
        except MemoryError:
            failure = Verdict("the host ran out of memory", lasting=False)
        else:
            binaries = {digest: device.binary(program) for digest, program in programs.items()}
            return Verdict("", single_items, binaries), programs
    return failure, {}


def _try_out(device: Device, job: Job, programs: dict[str, Program]) -> bool:
    site, arrays = small_case(job.site, job.variant, job.target)
    trial, launches = Trial(device, site, arrays), job.variant.launches(site, job.target)
    assert sources(launches).keys() == programs.keys()
    parts = 2 if device.watched else 1  # Long launches are split by global offsets, which a driver may get wrong too.
    try:
        trial.verify(trial.calls(launches, programs, parts=parts))
    except LaunchError:
        trial.verify(trial.calls(launches, programs, single_items=True, parts=parts))
        return True
    return False


def _file(job: Job) -> str:
    return f"kernels-{FORMAT}/{job.key}"


def remember(job: Job, verdict: Verdict) -> None:
    if not verdict.lasting:
        forget(job)
        return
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
