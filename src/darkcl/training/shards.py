"""Which pictures of a batch each rank takes. A "part" is one of the batch's `subdivisions=`."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from darkcl.errors import UsageError


class Shard(NamedTuple):
    """A rank takes these `pictures` of each of these `parts`."""

    parts: range
    pictures: range

    @property
    def size(self) -> int:
        return len(self.parts) * len(self.pictures)

    @property
    def rows(self) -> slice:
        return slice(self.pictures.start, self.pictures.stop)

    def after(self, step: int, part: int) -> Iterator[tuple[int, int]]:
        """Every (step, part) of this shard after the given one, without end."""
        yield from ((step, each) for each in self.parts if each > part)
        yield from ((later, each) for later in count(step + 1) for each in self.parts)


def shard_of(parts: int, mini_batch: int, rank: int = 0, ranks: int = 1) -> Shard:
    """A part is split only if there are more ranks than parts, because splitting changes batch norm's statistics."""
    if ranks > parts * mini_batch:
        raise UsageError(
            f"{ranks} ranks cannot share a batch of {parts * mini_batch} pictures; raise batch= in the cfg"
        )
    if ranks <= parts:
        return Shard(range(rank, parts, ranks), range(mini_batch))
    place, part = divmod(rank, parts)
    takers = len(range(part, ranks, parts))
    return Shard(range(part, part + 1), range(place * mini_batch // takers, (place + 1) * mini_batch // takers))
