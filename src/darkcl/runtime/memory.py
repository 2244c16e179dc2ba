"""Share buffers among tensors whose lifetimes do not overlap."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field


@dataclass
class Pool:
    """One buffer, with the first and last step of each of its users."""

    size: int
    lives: dict[Hashable, tuple[int, int]] = field(default_factory=dict)

    def is_free(self, first: int, last: int) -> bool:
        return all(end < first or last < start for start, end in self.lives.values())


def share(uses: Iterable[tuple[Hashable, int, int]]) -> list[Pool]:
    """Pools for `(user, bytes, step)` uses, given in step order. The largest are placed first."""
    sizes: dict[Hashable, int] = {}
    lives: dict[Hashable, tuple[int, int]] = {}
    for user, size, step in uses:
        sizes[user] = max(size, sizes.get(user, 0))
        lives[user] = lives.get(user, (step,))[0], step
    pools: list[Pool] = []
    for user in sorted(sizes, key=sizes.__getitem__, reverse=True):
        pool = next((pool for pool in pools if pool.is_free(*lives[user])), None)
        if pool is None:
            pools.append(pool := Pool(sizes[user]))
        pool.lives[user] = lives[user]
    return pools
