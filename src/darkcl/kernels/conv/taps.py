"""How a tensor-core kernel lets one copy of its patches serve several columns of the window. See include/taps.h."""

from dataclasses import dataclass

import numpy as np

from darkcl.graph.core import Array
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.conv.common import convolved, pad_axis, window_arguments
from darkcl.kernels.conv.tensor_cores import swizzled_tiles
from darkcl.kernels.launch import Argument, Site, ceil_div, round_up


def shared_taps(site: Site[Conv]) -> int:
    """How many taps could share a copy."""
    window = site.op.window
    return ceil_div(window.size[1], window.stride[1]) if window.dilation == 1 else 1


@dataclass(frozen=True)
class Taps:
    site: Site[Conv]
    count: int  # 1, or `shared_taps`.

    @property
    def columns(self) -> int:
        """The window's columns in one tap."""
        window = self.site.op.window
        return window.size[1] if self.count == 1 else window.stride[1]

    @property
    def _overlap(self) -> int:
        """With a column of zeros on each side, a row's last position is the same as the next row's first."""
        window = self.site.op.window
        return int(self.count > 1 and window.stride[1] == 1 and window.padding[1] >= 2)

    @property
    def wide(self) -> int:
        """The positions in one row of the output."""
        return convolved(self.site).w + self.count - 1 - self._overlap

    @property
    def positions(self) -> int:
        out = convolved(self.site)
        return out.n * out.h * self.wide + self._overlap

    def row_tiles(self, tile_m: int) -> int:
        return ceil_div(self.positions - self.count + 1, tile_m - self.count + 1)

    def copies(self, tile_k: int) -> int:
        """The steps that one tap's depth takes."""
        return ceil_div(self.site.op.window.size[0] * self.columns * round_up(self.site.inputs[1].shape.c, 8), tile_k)

    def arguments(self) -> dict[str, Argument]:
        """WINDOW for tap 0, and then `wide` and `out_pixels`."""
        arguments = window_arguments(self.site) | {"size_x": self.columns, "pixels": self.positions}
        return arguments | {"wide": self.wide, "out_pixels": convolved(self.site).pixels}


def tiles_by_tap(weights: Array, columns: int, tile_n: int, tile_k: int, splits: int = 1) -> Array:
    """As `swizzled_tiles`, with each tap's tile in turn at every step."""
    padded = pad_axis(weights, 2, columns)
    taps = np.split(padded, padded.shape[2] // columns, axis=2)
    tiles = [swizzled_tiles(tap, tile_n, tile_k, splits) for tap in taps]
    return np.concatenate(tiles, axis=2) if tiles[1:] else tiles[0]
