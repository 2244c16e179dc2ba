"""Which pictures of a batch each rank takes."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from darkcl.errors import UsageError


class Share(NamedTuple):
    """The same pictures of each of some parts."""

    parts: range
    pictures: range

    @property
    def size(self) -> int:
        return len(self.parts) * len(self.pictures)

    @property
    def cut(self) -> slice:
        return slice(self.pictures.start, self.pictures.stop)

    def after(self, step: int, part: int) -> Iterator[tuple[int, int]]:
        """The steps and parts that follow, without end."""
        yield from ((step, each) for each in self.parts if each > part)
        yield from ((later, each) for later in count(step + 1) for each in self.parts)


def share_of(parts: int, at_once: int, rank: int = 0, ranks: int = 1) -> Share:
    """A part is split only if there are more ranks than parts, since batch norm sees what runs at once."""
    if ranks > parts * at_once:
        raise UsageError(f"{ranks} ranks cannot share a batch of {parts * at_once} pictures; raise batch= in the cfg")
    if ranks <= parts:
        return Share(range(rank, parts, ranks), range(at_once))
    place, part = divmod(rank, parts)
    takers = len(range(part, ranks, parts))
    return Share(range(part, part + 1), range(place * at_once // takers, (place + 1) * at_once // takers))
