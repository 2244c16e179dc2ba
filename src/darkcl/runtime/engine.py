"""For each site, the best variant whose programs this driver has been seen to get right."""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from darkcl.device.device import BuildError, Device, LaunchError
from darkcl.device.target import Quirk
from darkcl.errors import DeviceError
from darkcl.kernels.launch import Launch, Site, Variant
from darkcl.kernels.registry import variants
from darkcl.runtime import verdicts
from darkcl.runtime.binding import Programs
from darkcl.runtime.maths import wrong_built_ins
from darkcl.runtime.trial import sources
from darkcl.runtime.verdicts import Job, Verdict
from darkcl.runtime.workers import judge_in_children

log = logging.getLogger("darkcl")

# Told how many of how many kernels are ready, while new ones are compiled and checked.
compile_progress: ContextVar[Callable[[int, int], None]] = ContextVar(
    "compile_progress", default=lambda done, total: None
)

_JOBS_WORTH_CHILDREN = 4
_TRIES_FOR_EACH_KERNEL = 2  # If two tilings of a kernel fail, the rest will too.


@dataclass(frozen=True)
class Checked:
    fault: str
    single_items: bool
    programs: Programs


@dataclass(frozen=True)
class Choice:
    job: Job
    launches: list[Launch]
    checked: Checked


class Engine:
    """The programs of one device. They hold no arguments, so every network and thread shares them."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.target = replace(device.target, own_maths=wrong_built_ins(device))
        for name in sorted(self.target.own_maths):
            log.info("the driver's %s is wrong on %s; using our own", name, self.target.name)
        self._checked: dict[str, Checked] = {}
        self._logged: set[str] = set()
        self._lock = threading.RLock()

    def choose(self, sites: Iterable[Site[Any]], tuned: Callable[[Site[Any]], str | None]) -> dict[Site[Any], Choice]:
        """`tuned` names the variant to try first for a site, if any."""
        waiting = {site: self._ranked(site, tuned(site)) for site in sites}
        failed: dict[Site[Any], Choice] = {}
        chosen = {}
        while waiting:
            offers = [next(ranked, None) or self._give_up(site, failed.get(site)) for site, ranked in waiting.items()]
            for job, _ in offers:
                if job.site in failed:
                    self._log_step_down(failed[job.site], job)
            checked = self.check([job for job, _ in offers])
            for job, launches in offers:
                choice = Choice(job, launches, checked[job.key])
                if choice.checked.fault:
                    failed[job.site] = choice
                else:
                    chosen[job.site] = choice
                    del waiting[job.site]
        return chosen

    def offers(self, site: Site[Any]) -> Iterator[tuple[Job, list[Launch]]]:
        for variant, launches in variants(site, self.target):
            yield Job(site, variant, self.target, sources(launches)), launches

    def _ranked(self, site: Site[Any], tuned: str | None) -> Iterator[tuple[Job, list[Launch]]]:
        if tuned:
            yield from (offer for offer in self.offers(site) if repr(offer[0].variant) == tuned)
        tries: Counter[type[Variant[Any]]] = Counter()
        for job, launches in self.offers(site):
            tries[type(job.variant)] += 1
            if tries[type(job.variant)] <= _TRIES_FOR_EACH_KERNEL:
                yield job, launches

    def _give_up(self, site: Site[Any], last: Choice | None) -> tuple[Job, list[Launch]]:
        device = f"{self.target.name} ({self.target.platform} {self.target.driver})"
        if last is None:
            shapes = " and ".join("x".join(map(str, operand.shape)) for operand in site.inputs[:2])
            limit = f"whose largest buffer is {self.target.largest_buffer >> 20} MiB"
            raise DeviceError(f"a {type(site.op).__name__} on {shapes} values is too large for {device}, {limit}")
        # Forget it, so that the next run tries again: the cause may be one that the user can mend.
        verdicts.forget(last.job)
        self._checked.pop(last.job.key, None)
        kernels = ", ".join(dict.fromkeys(launch.source.name for launch in last.launches))
        raise DeviceError(f"the baseline kernel {kernels} does not work on {device}: {last.checked.fault}")

    def _log_step_down(self, failed: Choice, instead: Job) -> None:
        if failed.job.key not in self._logged:
            self._logged.add(failed.job.key)
            reason = failed.checked.fault.partition("\n")[0]
            log.warning("%s fails on %s: %s. Using %s.", failed.job.variant, self.target.name, reason, instead.variant)

    def reject(self, error: LaunchError) -> None:
        """After a refused launch: try its programs in groups of one if they allow it, and else stop choosing them."""
        if not isinstance(choice := error.owner, Choice):
            raise error
        retry = not choice.checked.single_items and any(not launch.group for launch in choice.launches)
        with self._lock:
            self._checked[choice.job.key] = replace(
                choice.checked, fault="" if retry else str(error), single_items=True
            )

    def check(self, jobs: Sequence[Job], afresh: bool = False) -> Mapping[str, Checked]:
        """Every job's verdict and programs, by its key: from memory, else from the cache, else by building."""
        with self._lock:
            unknown: dict[str, Job] = {}
            for job in sorted(jobs, key=lambda job: job.site.operations):
                if job.key not in unknown and (
                    afresh or not (job.key in self._checked or self._adopt(job, verdicts.recall(job)))
                ):
                    unknown[job.key] = job
            if unknown:
                self._judge(list(unknown.values()))
            return {job.key: self._checked[job.key] for job in jobs}

    def _judge(self, jobs: list[Job]) -> None:
        report = compile_progress.get()
        report(0, len(jobs))
        dangerous = Quirk.COMPILER_MAY_ABORT in self.target.quirks or any(job.variant.risky for job in jobs)
        apart = dangerous or len(jobs) >= _JOBS_WORTH_CHILDREN
        outcomes = judge_in_children(self.device, jobs) if apart else ((job, None) for job in jobs)
        for done, (job, verdict) in enumerate(outcomes, 1):
            if verdict is None or not self._adopt(job, verdict):
                verdict, programs = verdicts.judge(self.device, job)
                self._checked[job.key] = Checked(verdict.fault, verdict.single_items, programs)
            verdicts.remember(job, verdict)
            report(done, len(jobs))

    def _adopt(self, job: Job, verdict: Verdict | None) -> bool:
        """Load the very binaries that the verdict is about. False if the driver will not have them."""
        if verdict is None or not all(verdict.binaries.values()):
            return False
        try:
            programs = {digest: self.device.load(binary) for digest, binary in verdict.binaries.items()}
        except BuildError:
            return False
        self._checked[job.key] = Checked(verdict.fault, verdict.single_items, programs)
        return True


_creating = threading.Lock()
_engine = cache(Engine)


def engine_for(device: Device) -> Engine:
    with _creating:
        return _engine(device)
