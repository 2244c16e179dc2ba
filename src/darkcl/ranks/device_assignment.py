"""Give each rank a device, by its place among the ranks of its host."""

from collections.abc import Sequence
from typing import NamedTuple

from darkcl.device.discovery import find_devices, first_cpu, limit_cpu_threads, matching, pick, usable_cores
from darkcl.device.target import Target
from darkcl.ranks.group import ProcessGroup


class Assignment(NamedTuple):
    host: str
    device: int
    name: str
    kind: str


def assign_devices(
    process_group: ProcessGroup, wanted: int | str | None, listed: Sequence[str], on_cpu: bool
) -> list[Assignment]:
    """Every rank's device. A host's ranks take the `listed` devices in turn, or else those like the `wanted` one."""
    host, cores = process_group.hosts[process_group.rank], usable_cores()
    everyones_cores = process_group.all_gather(cores)
    neighbours = [rank for rank in range(process_group.size) if process_group.hosts[rank] == host]
    sharing_cores = [rank for rank in neighbours if everyones_cores[rank] & cores]
    limit_cpu_threads(max(1, len(cores) // len(sharing_cores)))
    devices = find_devices()
    if listed:
        choices = [pick(devices, each) for each in listed]
    else:
        choices = matching(devices, first_cpu() if on_cpu else wanted)
        best = devices[choices[0]].target
        choices = [each for each in choices if _alike(devices[each].target, best)]
    index = choices[neighbours.index(process_group.rank) % len(choices)]
    assignments = process_group.all_gather(
        Assignment(host, index, devices[index].target.name, devices[index].target.kind)
    )
    process_group.sharing_device = assignments.count(assignments[process_group.rank])
    return assignments


def _alike(one: Target, other: Target) -> bool:
    """A second driver for the same processor, or a laptop's lesser GPU, would only hold the others back."""
    return (one.platform, one.driver, one.kind) == (other.platform, other.driver, other.kind)
