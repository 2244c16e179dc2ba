"""Give each rank a device, by its place among the ranks of its host."""

from collections.abc import Sequence
from typing import NamedTuple

from darkcl.device.discovery import find_devices, first_cpu, limit_cpu_threads, matching, pick, usable_cores
from darkcl.device.target import Target
from darkcl.ranks.team import Team


class Seat(NamedTuple):
    host: str
    device: int
    name: str
    kind: str


def take_seats(team: Team, wanted: int | str | None, listed: Sequence[str], on_cpu: bool) -> list[Seat]:
    """Every rank's. A host's ranks go round the `listed` devices, or else round those like the `wanted` one."""
    host, cores = team.hosts[team.rank], usable_cores()
    everyones_cores = team.from_all(cores)
    neighbours = [rank for rank in range(team.size) if team.hosts[rank] == host]
    rivals = [rank for rank in neighbours if everyones_cores[rank] & cores]
    limit_cpu_threads(max(1, len(cores) // len(rivals)))
    devices = find_devices()
    if listed:
        choices = [pick(devices, each) for each in listed]
    else:
        choices = matching(devices, first_cpu() if on_cpu else wanted)
        best = devices[choices[0]].target
        choices = [each for each in choices if _alike(devices[each].target, best)]
    index = choices[neighbours.index(team.rank) % len(choices)]
    seats = team.from_all(Seat(host, index, devices[index].target.name, devices[index].target.kind))
    team.sharing_device = seats.count(seats[team.rank])
    return seats


def _alike(one: Target, other: Target) -> bool:
    """A second driver for the same processor, or a laptop's lesser GPU, would only hold the others back."""
    return (one.platform, one.driver, one.kind) == (other.platform, other.driver, other.kind)
