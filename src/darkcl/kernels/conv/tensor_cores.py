"""Half-precision convolutions on NVIDIA's tensor cores, through inline PTX."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from darkcl.device.target import HOPPER_MARK, Target
from darkcl.graph.core import Array, Shape
from darkcl.graph.windows import Conv
from darkcl.kernels.conv.common import (
    POINTWISE,
    conv_launch,
    convolved,
    pack_panels,
    window_arguments,
    with_wide_groups,
)
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div, round_up


@dataclass(frozen=True)
class _TensorTiles(Variant[Conv]):
    risky = True

    tile_m: int
    tile_n: int
    tile_k: int
    stages: int

    @property
    def ring_bytes(self) -> int:
        return self.stages * (self.tile_m + self.tile_n) * self.tile_k * 2

    def steps(self, site: Site[Conv]) -> int:
        return ceil_div(site.op.window.taps * round_up(site.inputs[1].shape.c, 8), self.tile_k)

    def _launch(self, file: str, site: Site[Conv], target: Target, threads: int, own: dict[str, int | str]) -> Launch:
        site = with_wide_groups(site, self.tile_n)
        (x, weights, *_), out, steps = site.inputs, convolved(site), self.steps(site)
        panels = ceil_div(out.c, self.tile_n)
        shape = Shape(panels, steps, self.tile_n, self.tile_k)
        packed = weights.packed(shape, _pack_tiles, self.tile_n, self.tile_k, dtype="float16")
        arguments: dict[str, Argument] = {"x": x, "weights": Pointer(packed), **window_arguments(site)}
        arguments |= {"panels": panels, "steps": steps}
        defines: dict[str, int | str] = {
            **{"TILE_M": self.tile_m, "TILE_N": self.tile_n, "TILE_K": self.tile_k, "THREADS": threads},
            **{"STAGES": self.stages, "RING_BYTES": self.ring_bytes},
            **{"POINTWISE": site.op.window == POINTWISE, "GROUPED": site.op.groups > 1},
            **{"WHOLE_CHUNKS": weights.shape.c % 8 == 0, "WHOLE_TILES": out.c % self.tile_n == 0},
            "REUSE_IN_L1": False,
        }
        items = ceil_div(out.pixels, self.tile_m) * panels * threads
        return conv_launch(file, site, target, arguments, items, 8, defines | own, group=threads)


@dataclass(frozen=True)
class Mma(_TensorTiles):
    warp_m: int
    warp_n: int

    @property
    def threads(self) -> int:
        return 32 * (self.tile_m // self.warp_m) * (self.tile_n // self.warp_n)

    def launches(self, site: Site[Conv], target: Target) -> list[Launch]:
        return [self._launch("mma", site, target, self.threads, {"WARP_M": self.warp_m, "WARP_N": self.warp_n})]


@dataclass(frozen=True)
class Wgmma(_TensorTiles):
    bands: int = 1
    lag: int = 0
    reuse: bool = False

    @property
    def threads(self) -> int:
        return 2 * self.tile_m // self.bands

    def launches(self, site: Site[Conv], target: Target) -> list[Launch]:
        sums = self.tile_n // 2
        slots = ",".join(f"%{i}" for i in range(sums))
        defines: dict[str, int | str] = {
            **{"HOPPER": f'"{HOPPER_MARK}"', "BANDS": self.bands, "LAG": self.lag, "REUSE_IN_L1": self.reuse},
            "WGMMA_SLOTS": f'"{{{slots}}}, %{sums}, %{sums + 1}"',
            "SUM_OPERANDS(sum)": ", ".join(f'"+f"(sum[{i}])' for i in range(sums)),
        }
        return [self._launch("wgmma", site, target, self.threads, defines)]


def _pack_tiles(weights: Array, tile_n: int, tile_k: int) -> Array:
    """Each tile as it lies in shared memory: filters shuffled for FINISH_FRAGMENTS, and chunks swizzled."""
    if abs(weights).max() > np.finfo(np.float16).max:
        raise OverflowError("a weight is too large for half precision")
    rows = pack_panels(weights.astype(np.float16), tile_n, 8, tile_k).transpose(0, 2, 1)
    chunks = tile_k // 8
    row = np.arange(tile_n)[:, None]
    shuffled = row // 32 * 32 + row % 8 // 2 * 8 + row % 32 // 8 * 2 + row % 2
    swizzled = np.arange(chunks) ^ (row // (8 // chunks) % chunks)
    tiles: Array = rows.reshape(len(rows), tile_n, -1, chunks, 8).transpose(0, 2, 1, 3, 4)[:, :, shuffled, swizzled]
    return tiles


MMA_TILES = (
    Mma(128, 128, 32, 3, 64, 64),
    Mma(128, 64, 32, 4, 64, 32),
    Mma(128, 64, 32, 2, 32, 64),
    Mma(128, 32, 32, 4, 32, 32),
    Mma(128, 32, 32, 2, 32, 32),
    Mma(64, 64, 64, 3, 32, 32),
    Mma(64, 32, 64, 4, 16, 32),
    Mma(32, 32, 64, 6, 16, 32),
)

WGMMA_TILES = (
    Wgmma(128, 256, 64, 4, lag=1),
    Wgmma(256, 128, 64, 4, bands=2, lag=1),
    Wgmma(128, 128, 64, 3),
    Wgmma(128, 128, 64, 3, bands=2),
    Wgmma(128, 128, 64, 2),
    Wgmma(128, 128, 32, 6, lag=1),
    Wgmma(128, 128, 64, 5, lag=1),
    Wgmma(64, 256, 64, 2),
    Wgmma(64, 128, 64, 3),
    Wgmma(64, 128, 64, 2),
    Wgmma(64, 128, 64, 6, lag=1),
    Wgmma(128, 64, 64, 3),
    Wgmma(128, 64, 64, 2),
    Wgmma(128, 64, 64, 2, reuse=True),
    Wgmma(128, 64, 32, 3, bands=2, reuse=True),
    Wgmma(64, 64, 64, 2),
    Wgmma(64, 64, 64, 4),
    Wgmma(64, 64, 64, 8, lag=1),
    Wgmma(128, 32, 64, 2),
    Wgmma(128, 32, 32, 3, bands=2, reuse=True),
    Wgmma(64, 32, 64, 8, lag=1),
)


def _cycles(tiles: Mma | Wgmma, site: Site[Conv], target: Target) -> float:
    out, steps = convolved(site), tiles.steps(site)
    per_unit = ceil_div(ceil_div(out.pixels, tiles.tile_m) * ceil_div(out.c, tiles.tile_n), target.compute_units)
    rate = 3500 if isinstance(tiles, Wgmma) else 2000
    step = tiles.tile_k * max(tiles.tile_m * tiles.tile_n / rate, (tiles.tile_m + tiles.tile_n) * 2 / 40)
    resident = min(per_unit, 227 * 1024 // (tiles.ring_bytes + 1024))
    return per_unit * (steps * max(step, 700 / (tiles.stages - 1) / resident) + 3000 / resident)


def offer(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    x = site.inputs[0]
    if target.ptx < 75 or not x.half or not x.aligned(8):
        return
    choices = []
    for tiles in (*(WGMMA_TILES if target.ptx == 90 else ()), *MMA_TILES):
        wide = with_wide_groups(site, tiles.tile_n)
        if wide.op.groups == 1 or wide.inputs[1].shape.c % 8 == 0:
            choices.append((_cycles(tiles, wide, target), tiles))
    yield from (tiles for _, tiles in sorted(choices, key=lambda pair: pair[0]))
