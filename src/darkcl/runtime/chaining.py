"""Merge consecutive small steps into chains. On a fast GPU, launching such a step takes longer than running it."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from darkcl.device.target import Target
from darkcl.graph.core import Array, Shape, Tensor, deferred
from darkcl.kernels.chain.kernel import MOST_INPUTS, chained_for
from darkcl.kernels.chain.layers import can_chain
from darkcl.kernels.chain.op import ARENA, PARAMETERS, Chain
from darkcl.kernels.conv.costs import LAUNCH_CYCLES
from darkcl.kernels.launch import OUTPUT, Operand, Site, dense, round_up
from darkcl.runtime.placement import Step, count_uses

_SHORTEST = 3
_MOST_CYCLES = LAUNCH_CYCLES  # A longer step is faster in its own launch, with tiles that suit it.
_MOST_BYTES = 1 << 29  # For a chain's tensors, and for its weights. Its kernel's byte offsets are ints.


def chain_small_steps(steps: Sequence[Step], outputs: Collection[Tensor], target: Target) -> Iterator[Step]:
    chained = chained_for(target)
    uses = count_uses(steps, outputs)

    def is_small(step: Step) -> bool:
        return chained is not None and can_chain(step.site) and chained.cycles(step.site, target) <= _MOST_CYCLES

    for small, group in groupby(steps, is_small):
        run = list(group)
        yield from _chains(run, uses) if small else run


def _chains(run: list[Step], uses: Counter[Tensor]) -> Iterator[Step]:
    """One chain, or several if one would need more buffers or bytes than the kernel allows."""
    if len(run) < _SHORTEST:
        yield from run
    elif chain := _chain(run, uses):
        yield chain
    else:
        yield from _chains(run[: len(run) // 2], uses)
        yield from _chains(run[len(run) // 2 :], uses)


def _chain(run: list[Step], uses: Counter[Tensor]) -> Step | None:
    # For each buffer, the operand that spans the most bytes of it.
    widest: dict[Tensor, Operand] = {}
    for step in run:
        for each in (*step.site.inputs, step.site.output):
            home = step.homes[each.slot]
            widest[home] = max(widest.get(home, each), each, key=lambda operand: operand.bytes)
    own_uses, written = count_uses(run), {s.homes[OUTPUT] for s in run}

    homes: dict[int | str, Tensor] = {OUTPUT: run[-1].homes[OUTPUT]}
    # Each tensor's slot in the chain, and its offset there in elements.
    places: dict[Tensor, tuple[int | str, int]] = {homes[OUTPUT]: (OUTPUT, 0)}
    constants: list[Tensor] = []
    parameters = arena_bytes = 0
    for home, each in widest.items():
        if home.constant:
            places[home] = PARAMETERS, parameters
            constants.append(home)
            parameters += home.shape.size
        elif home not in places and home in written and own_uses[home] == uses[home]:
            places[home] = ARENA, arena_bytes // np.dtype(each.dtype).itemsize
            arena_bytes += round_up(each.bytes, 128)
        elif home not in places:
            places[home] = len(homes), 0
            homes[len(homes)] = home
    if len(homes) > MOST_INPUTS + 1 or not 0 < 4 * parameters <= _MOST_BYTES or arena_bytes > _MOST_BYTES:
        return None

    def moved(step: Step, each: Operand) -> Operand:
        slot, start = places[step.homes[each.slot]]
        return replace(each, slot=slot, offset=start + each.offset)

    layers = [
        Site(step.site.op, tuple(moved(step, each) for each in step.site.inputs), moved(step, step.site.output))
        for step in run
    ]
    output, *buffers = (replace(widest[home], slot=slot) for slot, home in homes.items())
    homes[PARAMETERS] = _concatenated(constants)
    site = Site(Chain(tuple(layers)), (dense(PARAMETERS, homes[PARAMETERS].shape), *buffers), output)
    return Step(site, homes, f"{run[0].label} to {run[-1].label}", tuple(run))


def _concatenated(tensors: Sequence[Tensor]) -> Tensor:
    constants = [tensor.constant for tensor in tensors if tensor.constant]

    def load() -> Array:
        return np.concatenate([constant.load().ravel() for constant in constants])

    shape = Shape(1, 1, 1, sum(tensor.shape.size for tensor in tensors))
    return deferred(tuple(constant.key for constant in constants), shape, load)
