"""Merge neighbouring steps into one launch, where the device has a faster kernel for both together.

Unlike fusion in the graph, this depends on the device. A merged step has no baseline kernel: if none of its variants
works, its parts run one by one.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from darkcl.device.target import Target
from darkcl.graph.activations import is_rectifier
from darkcl.graph.core import Op, Tensor
from darkcl.graph.ops.conv import Bottleneck, Conv, PooledConv, SeparableConv
from darkcl.graph.ops.pool import Pool
from darkcl.graph.ops.window import Window
from darkcl.kernels.conv.common import POINTWISE
from darkcl.kernels.launch import OUTPUT, Site
from darkcl.kernels.pool import SlicedMean
from darkcl.kernels.registry import variants
from darkcl.runtime.chaining import chain_small_steps
from darkcl.runtime.placement import Step, count_uses

_Merger = Callable[[Step, Step, Target], Step | None]

_LARGEST_WHOLE_MEAN = 1 << 16  # Pixels. With more, a few work-groups would take longer than a second launch does.


def merge(steps: Sequence[Step], outputs: Collection[Tensor], target: Target) -> list[Step]:
    for _ in range(2):  # A bottleneck is a pair whose second part is a pair.
        steps = list(_pairs(steps, outputs, target, _after_conv))
    steps = list(chain_small_steps(steps, outputs, target))
    return list(_pairs(steps, outputs, target, _whole_mean))  # Last, since a chain runs the two means faster apart.


def _pairs(steps: Sequence[Step], outputs: Collection[Tensor], target: Target, merger: _Merger) -> Iterator[Step]:
    uses = count_uses(steps, outputs)
    index = 0
    while index < len(steps):
        first, *rest = steps[index : index + 2]
        between = first.homes[OUTPUT]
        private = rest and uses[between] == 2 and rest[0].homes[0] is between
        whole = private and rest[0].site.inputs[0].shape == first.site.output.shape
        merged = merger(first, rest[0], target) if whole else None
        yield merged or first
        index += 2 if merged else 1


def _whole_mean(first: Step, second: Step, target: Target) -> Step | None:
    """Merges the mean of each row with the mean of those means."""
    _, h, w, _ = first.site.inputs[0].shape
    if (first.site.op, second.site.op) != (Pool(Window((1, w)), "mean"), Pool(Window((h, 1)), "mean")):
        return None
    site = Site(Pool(Window((h, w)), "mean"), first.site.inputs, second.site.output)
    if h * w > _LARGEST_WHOLE_MEAN or _best_kind(site, target) is not SlicedMean:
        return None
    return Step(site, first.homes | {OUTPUT: second.homes[OUTPUT]}, first.label, (first, second))


def _after_conv(first: Step, second: Step, target: Target) -> Step | None:
    mergers = (_pooled, _separable, _bottleneck) if _is_simple(first.site) else ()
    return next(filter(None, (each(first, second, target) for each in mergers)), None)


def _is_simple(site: Site[Any]) -> bool:
    """A convolution with a bias and a rectifier, and no more."""
    return (
        type(site.op) is Conv and len(site.inputs) == 3 and is_rectifier(site.op.activation) and site.op.upsample == 1
    )


def _pooled(first: Step, second: Step, target: Target) -> Step | None:
    conv, pool, between = first.site.op, second.site.op, first.site.output.shape
    if type(pool) is not Pool or (pool.kind, pool.window.size, pool.window.stride) != ("max", (2, 2), (2, 2)):
        return None
    if pool.window.lead != (0, 0) or second.site.output.shape[1:3] != (between.h // 2, between.w // 2):
        return None
    site = Site(PooledConv(conv.window, conv.groups, conv.activation), first.site.inputs, second.site.output)
    # Merge only if the convolution keeps its best kernel. Saving the pool's launch is not worth a slower one.
    kind = _best_kind(site, target)
    if kind is None or kind is not _best_kind(first.site, target):
        return None
    return Step(site, first.homes | {OUTPUT: second.homes[OUTPUT]}, f"{first.label} and its pool", (first, second))


def _separable(first: Step, second: Step, target: Target) -> Step | None:
    depthwise, pointwise, (_, *rest) = first.site.op, second.site.op, second.site.inputs
    if not depthwise.groups == first.site.inputs[0].shape.c == first.site.output.shape.c:
        return None
    if type(pointwise) is not Conv or pointwise.window != POINTWISE or pointwise.groups > 1 or len(rest) < 2:
        return None
    return _joined(SeparableConv(depthwise, pointwise), first, second, target)


def _bottleneck(first: Step, second: Step, target: Target) -> Step | None:
    expanding, separable = first.site.op, second.site.op
    if type(separable) is not SeparableConv or expanding.window != POINTWISE or expanding.groups > 1:
        return None
    return _joined(Bottleneck(expanding, separable), first, second, target)


def _joined(op: Op, first: Step, second: Step, target: Target) -> Step | None:
    """`op` takes the first step's three inputs, and then the second's other ones."""
    rest = second.site.inputs[1:]
    moved = [replace(each, slot=slot) for slot, each in enumerate(rest, 3)]
    site = Site(op, (*first.site.inputs, *moved), second.site.output)
    homes = first.homes | {new.slot: second.homes[old.slot] for new, old in zip(moved, rest, strict=True)}
    step = Step(site, homes | {OUTPUT: second.homes[OUTPUT]}, f"{first.label} and {second.label}", (first, second))
    return step if _best_kind(site, target) else None


def _best_kind(site: Site[Any], target: Target) -> type | None:
    return next((type(variant) for variant, _ in variants(site, target)), None)
