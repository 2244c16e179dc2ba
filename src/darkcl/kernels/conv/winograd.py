"""3x3 convolutions by Winograd's method: transform, one matrix product for each point, transform back.

The products together are a 1x1 convolution with a group for each point, so the ordinary kernels compute them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from darkcl.device.target import MIB, Family, Target
from darkcl.graph.core import Array, Shape
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.window import Window
from darkcl.kernels.conv.blocked import Blocked, blockings
from darkcl.kernels.conv.common import POINTWISE, conv_launch, convolved, pad_axis
from darkcl.kernels.conv.costs import with_launches
from darkcl.kernels.conv.tiled import Tiled, tilings
from darkcl.kernels.launch import Argument, Launch, Operand, Site, Variant, ceil_div, grid_items, launch, round_up

_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}  # As in winograd.h; infinity is the last.
_CPU_WORKSPACE = 4 * MIB  # Transformed tiles should still be in cache when they are multiplied.
_GPU_WORKSPACE = 1024 * MIB


@dataclass(frozen=True)
class Winograd(Variant[Conv]):
    stored_as = "winograd"

    tile: int
    width: int
    product: Blocked | Tiled

    def launches(self, site: Site[Conv], target: Target) -> list[Launch]:
        x, out, window = site.inputs[0], convolved(site), site.op.window
        grid = {"tiles_y": ceil_div(out.h, self.tile), "tiles_x": ceil_div(out.w, self.tile)}
        total, step = tile_count(site, self.tile), _tiles_at_once(site, self.tile, target)
        launches = []
        for first in range(0, total, step):
            tiles = min(step, total - first)
            products = _products(site, self.tile, tiles, self.product.tile_n)
            span = {**grid, "first_tile": first, "tiles": tiles}
            after: dict[str, Argument] = {
                **{
                    "x": products.output,
                    "point_pitch": round_up(out.c, self.product.tile_n),
                    "out_h": out.h // site.op.pool,
                },
                **span,
            }
            writing = grid_items(target, tiles, 1, out.c // self.width)
            launches += [
                input_transform(x, products.inputs[0], x.shape.c, window, span, self.tile, self.width, target),
                *self.product.launches(products, target),
                conv_launch(
                    "winograd_output", site, target, after, writing, self.width, {"TILE": self.tile, "RAGGED": 0}
                ),
            ]
        return launches


def input_transform(
    x: Operand,
    y: Operand,
    point_pitch: int,
    window: Window,
    span: dict[str, int],
    tile: int,
    width: int,
    target: Target,
) -> Launch:
    arguments: dict[str, Argument] = {"x": x, "y": y, "in_h": x.shape.h, "in_w": x.shape.w, "channels": x.shape.c}
    arguments |= {"pad_y": window.lead[0], "pad_x": window.lead[1], "point_pitch": point_pitch}
    arguments |= {name: span[name] for name in ("tiles_y", "tiles_x", "first_tile", "tiles")}
    items = grid_items(target, span["tiles"], 1, x.shape.c // width)
    return launch("conv/winograd_input", target, arguments, items, width, {"TILE": tile})


def gpu_workspace(target: Target) -> int:
    """The most bytes to spend on one buffer of transformed tiles, or of their sums."""
    return min(_GPU_WORKSPACE, target.largest_buffer // 2, target.memory // 16)


def tile_count(site: Site[Conv], tile: int) -> int:
    out = convolved(site)
    return out.n * ceil_div(out.h, tile) * ceil_div(out.w, tile)


def _tiles_at_once(site: Site[Conv], tile: int, target: Target) -> int:
    filters, _, _, channels = site.inputs[1].shape
    workspace = gpu_workspace(target)
    if target.family == Family.CPU:
        # Tiles are done in rounds, and each round reads all the weights. So large weights need large rounds.
        workspace = min(
            workspace, max(_CPU_WORKSPACE * target.compute_units // 2, 16 * (tile + 2) ** 2 * filters * channels)
        )
    total = tile_count(site, tile)
    rounds = ceil_div(total * 4 * (tile + 2) ** 2 * (filters + channels), workspace)
    return round_up(ceil_div(total, rounds), 12)


def _products(site: Site[Conv], tile: int, tiles: int, panel: int) -> Site[Conv]:
    points, weights = (tile + 2) ** 2, site.inputs[1]
    filters, channels = points * round_up(weights.shape.n, panel), weights.shape.c
    # The 16 extra values keep the rows from all falling into the same cache sets.
    patches = Operand("patches", Shape(1, 1, tiles, points * channels), points * channels + 16)
    sums = Operand("sums", Shape(1, 1, tiles, filters), filters + 16)
    return Site(Conv(POINTWISE, points), (patches, transformed_weights(weights, tile, panel)), sums)


def transformed_weights(weights: Operand, tile: int, panel: int) -> Operand:
    """Those of a 1x1 convolution with a group for each point. Each group's filters are padded to `panel`."""
    shape = Shape((tile + 2) ** 2 * round_up(weights.shape.n, panel), 1, 1, weights.shape.c)
    return weights.packed(shape, transform_weights, tile, panel)


def transform_matrix(tile: int) -> Array:
    """From the nine taps to the points, with a row for each point."""
    points = _POINTS[tile]
    rows = [np.array([1, p, p * p]) / np.prod([p - q for q in points if q != p]) for p in points]
    matrix = np.array([*rows, [0, 0, 1]])
    return np.kron(matrix, matrix).astype(np.float32)


def transform_weights(weights: Array, tile: int, panel: int) -> Array:
    taps = pad_axis(weights, 0, panel).reshape(-1, 9, weights.shape[3])
    transformed = np.empty(((tile + 2) ** 2, *taps.shape[::2]), np.float32)
    # One small product for each filter. A large one would wake BLAS's threads, which then spin and slow the start.
    np.matmul(transform_matrix(tile), taps, out=transformed.transpose(1, 0, 2))
    return transformed.reshape(-1, 1, 1, weights.shape[3])


def _on_cpu(site: Site[Conv], target: Target) -> Iterator[tuple[float, Winograd]]:
    filters, _, _, channels = site.inputs[1].shape
    if min(filters, channels) >= 2 * target.vector_width:
        for tile in _POINTS:
            # The cost is in multiplies per weight. Reading a weight from memory costs about 24 multiplies.
            tiles = round_up(tile_count(site, tile), 6)
            cost = (tile + 2) ** 2 * (max(tiles, 24) + 8 + tiles * 24 * (1 / filters + 1 / channels))
            for product in blockings(filters, target)[:2]:
                yield cost / (9 * (convolved(site).pixels + 8)), Winograd(tile, target.vector_width, product)


def _on_gpu(site: Site[Conv], target: Target) -> Iterator[tuple[float, Winograd]]:
    filters, _, _, channels = site.inputs[1].shape
    if filters % 4 or channels % 4 or min(filters, channels) < 32:
        return
    for direct in tilings(site, target)[:1]:
        for tile in _POINTS:
            tiles = tile_count(site, tile)
            moved = 4 * (
                (tile + 2) ** 2 * tiles * (filters + channels) + site.inputs[0].shape.size + convolved(site).size
            )
            for product in tilings(_products(site, tile, tiles, 128), target):
                if product.splits == 1:
                    cycles = product.cycles(_products(site, tile, tiles, product.tile_n), target)
                    cycles = with_launches(cycles + moved / (14 * target.compute_units), 3)
                    yield cycles / direct.total_cycles(site, target), Winograd(tile, 2, product)


def suits_winograd(site: Site[Conv]) -> bool:
    window = site.op.window
    is_plain = (window.size, window.stride, window.dilation, site.op.groups) == ((3, 3), (1, 1), 1, 1)
    return is_plain and not site.inputs[0].planar


@lru_cache(maxsize=256)
def _ranked(site: Site[Conv], target: Target) -> list[tuple[float, Winograd]]:
    """Best first, each with its estimated time as a fraction of the direct convolution's."""
    estimate = {Family.CPU: _on_cpu, Family.GPU: _on_gpu}.get(target.family)
    if not estimate or not suits_winograd(site):
        return []
    return sorted(estimate(site, target), key=lambda pair: pair[0])


def saves_half(site: Site[Conv], target: Target) -> bool:
    return any(ratio < 0.5 for ratio, _ in _ranked(site, target))


def offer_faster(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    return (variant for ratio, variant in _ranked(site, target) if ratio < 1)


def offer_slower(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    """The variants that are estimated to lose to the direct convolution. `tune` times them anyway."""
    return (variant for ratio, variant in _ranked(site, target) if ratio >= 1)
