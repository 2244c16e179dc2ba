"""The augmentation op. Each picture is made of warped and recoloured pieces of others, as mosaic and mixup need."""

from dataclasses import dataclass

import numpy as np

from darkcl.graph.core import Array, Op, Sampler, Shape

PIECES = 4  # Of one picture.

# augment.cl reads the same fields, in this order.
PIECE = np.dtype(
    [
        ("area", "<i4", 4),  # The output's pixels that it covers: left and top, then right and bottom, excluded.
        ("start", "<i4"),  # Of its source, among all the pixels.
        ("size", "<i4", 2),  # The source's width and height.
        ("fill", "<u4"),  # The colour outside the source.
        ("warp", "<f4", (2, 3)),  # From the output's (column, row, 1) to the source's column and row.
        ("opacity", "<f4"),
        ("hue", "<f4"),  # Added, in turns, from -1 to 1.
        ("saturation", "<f4"),  # A factor.
        ("exposure", "<f4"),  # A factor.
        ("noise", "<f4"),  # Its standard deviation.
        ("seed", "<u4"),  # Of the noise.
    ]
)

_BYTE_SUM_MEAN, _BYTE_SUM_DEVIATION = 510, 147.8  # Of four random bytes, whose sum is close to normal.


@dataclass(frozen=True)
class Augment(Op):
    """Lays each picture's PIECEs on black, one over another, with bilinear sampling. Values are from 0 to 1.

    The inputs are two runs of int32: the sources' pixels, with a byte for each channel, and the PIECEs.
    """

    output: Shape

    def shape(self, *inputs: Shape) -> Shape:
        return self.output

    def operations(self, *inputs: Shape) -> int:
        return 50 * self.output.size

    def evaluate(self, *inputs: Array) -> Array:
        pixels, pieces = (np.ascontiguousarray(each).ravel() for each in inputs)
        pictures = np.zeros(self.output)
        for picture, own in zip(pictures, pieces.view(PIECE).reshape(-1, PIECES), strict=True):
            for piece in own:
                left, top, right, bottom = piece["area"]
                rows, columns = np.mgrid[top:bottom, left:right]
                colours = _recoloured(_sampled(pixels, piece, rows, columns)[..., : self.output.c], piece)
                colours += piece["noise"] * _noise(piece["seed"], rows * self.output.w + columns, self.output.c)
                picture[rows, columns] += piece["opacity"] * (colours.clip(0, 1) - picture[rows, columns])
        return pictures

    def sample(self, inputs: tuple[Shape, ...], sampler: Sampler) -> tuple[Op, list[Array]]:
        rng, pieces = sampler.rng, np.zeros((2, PIECES), PIECE)
        pieces["area"][0] = [(0, 0, 7, 4), (7, 0, 19, 4), (0, 4, 7, 9), (7, 4, 19, 9)]
        pieces["area"][1, :2] = [(0, 0, 19, 9), (3, 2, 15, 8)]
        pieces["start"], pieces["size"] = rng.integers(0, 50, (2, PIECES)), (13, 7)
        pieces["fill"], pieces["seed"] = rng.integers(0, 1 << 32, (2, 2, PIECES))
        # Sixteenths are exact, so no rounding decides on which side of a source's edge a pixel lies.
        pieces["warp"] = (rng.integers(-5, 6, (2, PIECES, 2, 3)) + np.array([(12, 0, -16), (0, 12, 0)])) / 16
        pieces["opacity"], pieces["noise"] = (1, 0.5, 1, 1), (0, 0.1, 0, 0)
        pieces["hue"] = rng.uniform(-1, 1, (2, PIECES))
        pieces["saturation"], pieces["exposure"] = rng.uniform(0.5, 1.5, (2, 2, PIECES))
        pixels = rng.integers(0, 256, (150, 4), np.uint8)
        pixels[::5], pixels[::7] = 0, 200
        return Augment(Shape(2, 9, 19, self.output.c)), [
            each.view("<i4").reshape(1, 1, 1, -1) for each in (pixels, pieces)
        ]


def _channels(packed: Array) -> Array:
    return (packed[..., None].astype(np.int64) >> (0, 8, 16, 24) & 255) / 255


def _sampled(pixels: Array, piece: Array, rows: Array, columns: Array) -> Array:
    width, height = piece["size"]
    x, y = (a * columns + b * rows + c for a, b, c in piece["warp"].astype(np.float64))
    inside = (x >= -0.5) & (x <= width - 0.5) & (y >= -0.5) & (y <= height - 0.5)
    (across, left), (down, top) = np.modf(x.clip(0, width - 1)), np.modf(y.clip(0, height - 1))
    total = sum(
        _channels(pixels[piece["start"] + (row * width + column).astype(int)]) * (share * weight)[..., None]
        for row, share in ((top, 1 - down), (np.minimum(top + 1, height - 1), down))
        for column, weight in ((left, 1 - across), (np.minimum(left + 1, width - 1), across))
    )
    return np.where(inside[..., None], total, _channels(np.asarray(piece["fill"])))


def _recoloured(colours: Array, piece: Array) -> Array:
    """Through hue, saturation and value. Grey has only the last, and alpha is left alone."""
    if colours.shape[-1] < 3:
        return np.asarray(np.minimum(colours * piece["exposure"], 1))
    red, green, blue = np.moveaxis(colours[..., :3], -1, 0)
    value, chroma = colours[..., :3].max(axis=-1), np.ptp(colours[..., :3], axis=-1)
    sectors = [green - blue, blue - red + 2 * chroma]
    sixths = np.select([value == red, value == green], sectors, red - green + 4 * chroma) / np.maximum(chroma, 1e-9)
    saturation = np.minimum(chroma / np.maximum(value, 1e-9) * piece["saturation"], 1)
    places = (sixths[..., None] + 6 * piece["hue"] + np.array([5, 3, 1])) % 6
    shares = 1 - saturation[..., None] * np.minimum(places, 4 - places).clip(0, 1)
    return np.concatenate([np.minimum(value * piece["exposure"], 1)[..., None] * shares, colours[..., 3:]], axis=-1)


def _noise(seed: Array, places: Array, channels: int) -> Array:
    """A hash of each value's place, so that no work-item depends on another."""
    bits = (places[..., None] * channels + np.arange(channels)).astype(np.uint32) + seed
    for _ in range(2):
        bits = (bits ^ bits >> 16) * np.uint32(0x45D9F3B)
    noise: Array = (255 * _channels(bits ^ bits >> 16).sum(axis=-1) - _BYTE_SUM_MEAN) / _BYTE_SUM_DEVIATION
    return noise
