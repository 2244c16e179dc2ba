"""A 3x3 convolution's weight gradient by Winograd's method, on a GPU. It takes a quarter of the multiplies.

The input and the output's gradient are transformed tile by tile. For each point, the sum of their products over the
tiles is then the weight gradient of a 1x1 convolution.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from darkcl.device.target import Family, Target
from darkcl.graph.core import Shape
from darkcl.graph.ops.training import WeightGradient
from darkcl.kernels.conv.common import POINTWISE
from darkcl.kernels.conv.winograd import gpu_workspace, input_transform, transform_matrix
from darkcl.kernels.launch import OUTPUT, Argument, Launch, Site, Variant, ceil_div, dense, launch
from darkcl.kernels.training.common import add_layers, float_table
from darkcl.kernels.training.weight_gradient import TiledWeights, most_splits, tilings

_TILE = 4
_POINTS = (_TILE + 2) ** 2
_WIDTH = 2
_FEWEST_CHANNELS = 64  # With fewer, the transforms cost more than they save.
_FEWEST_TILES = 128  # With fewer, the extra launches do.


def _grid(site: Site[WeightGradient]) -> dict[str, int]:
    n, h, w, _ = site.inputs[1].shape
    tiles_y, tiles_x = ceil_div(h, _TILE), ceil_div(w, _TILE)
    return {"tiles_y": tiles_y, "tiles_x": tiles_x, "tiles": n * tiles_y * tiles_x}


def _products(site: Site[WeightGradient]) -> Site[WeightGradient]:
    """Its pixels are the first point's tiles, then the second's, and so on."""
    rows, (_, _, channels, filters) = _POINTS * _grid(site)["tiles"], site.output.shape
    inputs = dense("patches", Shape(1, 1, rows, channels)), dense("gradients", Shape(1, 1, rows, filters))
    return Site(WeightGradient(POINTWISE), inputs, dense(OUTPUT, Shape(1, 1, channels, filters)))


@dataclass(frozen=True)
class WinogradWeights(Variant[WeightGradient]):
    product: TiledWeights

    def launches(self, site: Site[WeightGradient], target: Target) -> list[Launch]:
        (x, gradient), grid, products = site.inputs, _grid(site), _products(site)
        (patches, gradients), tiles, (_, _, channels, filters) = products.inputs, grid["tiles"], site.output.shape
        span = {**grid, "first_tile": 0}
        transforming: dict[str, Argument] = {"x": gradient, "y": gradients, "out_h": gradient.shape.h}
        transforming |= {"out_w": gradient.shape.w, "filters": filters, **grid}

        # No split may span two points.
        most = max(1, most_splits(products, target) // _POINTS)
        even = [_POINTS * each for each in range(1, most + 1) if tiles % each == 0]
        splits = self.product.best_splits(products, target, even)
        summing, partial = self.product.summing(products, target, _POINTS * tiles // splits)
        sums = replace(partial, slot="sums", shape=partial.shape._replace(n=_POINTS))

        finishing: dict[str, Argument] = {"x": sums, "matrix": float_table(transform_matrix(_TILE).ravel())}
        finishing |= {"y": site.output, "channels": channels, "filters": filters}
        return [
            input_transform(x, patches, tiles * channels, site.op.window, span, _TILE, _WIDTH, target),
            launch(
                "training/winograd_gradient", target, transforming, tiles * filters // _WIDTH, _WIDTH, {"TILE": _TILE}
            ),
            summing,
            add_layers(partial, sums, splits // _POINTS, 1, target),
            launch("training/winograd_taps", target, finishing, channels * filters, 1, {"POINTS": _POINTS}),
        ]


def offer(site: Site[WeightGradient], target: Target) -> Iterator[Variant[WeightGradient]]:
    window, (_, _, channels, filters) = site.op.window, site.output.shape
    if target.family != Family.GPU or (window.size, window.stride, window.dilation) != ((3, 3), (1, 1), 1):
        return
    if site.op.groups > 1 or any(each.half or each.planar for each in site.inputs) or channels % 4 or filters % 4:
        return
    tiles, products = _grid(site)["tiles"], _products(site)
    saves_half = 2 * _POINTS * tiles <= 9 * site.inputs[1].shape.pixels
    sums_bytes = _POINTS * products.output.bytes
    fits = max(sums_bytes, *(each.bytes for each in products.inputs)) <= gpu_workspace(target)
    if saves_half and fits and tiles >= _FEWEST_TILES and min(channels, filters) >= _FEWEST_CHANNELS:
        yield from map(WinogradWeights, tilings(products))
