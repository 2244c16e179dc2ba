"""What is printed in starter's pictures: real codes, and things that only look like them.

Each function gives a mode L image of about the size asked for, in which 255 is ink.
"""

import string
from functools import cache

import barcode
import numpy as np
import segno
from PIL import Image, ImageDraw, ImageFont


def spread(rng, least, most):
    """A number between the two, with each doubling as likely as the next."""
    return float(np.exp(rng.uniform(np.log(least), np.log(most))))


def letters(rng, count, alphabet=string.ascii_letters + string.digits + " " * 10):
    return "".join(alphabet[index] for index in rng.integers(len(alphabet), size=count))


@cache
def font(size):
    return ImageFont.load_default(size)


def enlarged(cells, width, height):
    image = Image.fromarray((255 * np.atleast_2d(cells)).astype(np.uint8))
    return image.resize((width, height), Image.Resampling.BOX)


def qr_code(rng, width, height):
    text = "https://" + letters(rng, int(spread(rng, 2, min(400, (width / 14) ** 2 + 3))))
    cells = np.array(segno.make_qr(text, error=str(rng.choice(list("LMQH"))), mask=int(rng.integers(8))).matrix)
    if rng.random() < 0.12:  # Round dots, but for the three finder patterns.
        dot = np.hypot(*(np.mgrid[:6, :6] - 2.5)) < 2.9
        solid = np.zeros_like(cells)
        solid[:7, :7] = solid[-7:, :7] = solid[:7, -7:] = 1
        cells = np.kron(cells, dot) | np.kron(cells & solid, np.ones_like(dot))
    image = enlarged(cells, width, height)
    if rng.random() < 0.15:
        side = max(2, int(width * rng.uniform(0.15, 0.4)))
        image.paste(emblem(rng, side, side), ((width - side) // 2, (height - side) // 2))
    return image


def bar_code(rng, width, height):
    kind = str(rng.choice(["ean13", "ean13", "upca", "ean8", "code128", "code128", "code39", "itf"]))
    count = {"ean13": 12, "upca": 11, "ean8": 7}.get(kind) or 2 * int(rng.integers(2, 8))
    text = letters(rng, count, string.digits + string.ascii_uppercase * kind.startswith("code"))
    modules = barcode.get(kind, text).build()[0].strip("0")
    image = enlarged(np.array([each != "0" for each in modules]), width, height)
    if not kind.startswith(("code", "itf")) and rng.random() < 0.8:  # The digits sit between the guard bars.
        pen, high = ImageDraw.Draw(image), max(2, int(min(0.07 * width, 0.25 * height)))
        for left, digits in ((0.035, text[: count // 2]), (0.525, text[-(count // 2) :])):
            pen.rectangle((left * width, height - high, (left + 0.44) * width, height), 0)
            pen.text(((left + 0.22) * width, height - high), digits, 255, font(max(4, width // 9)), anchor="mt")
    return image


def writing(rng, width, height):
    """A line is drawn once and printed many times, since glyphs are slow."""
    size = int(spread(rng, 5, max(6, min(height, 80))))
    line = Image.new("L", (3 * width, int(size * rng.uniform(1.05, 1.6))))
    alphabet = rng.choice([string.ascii_lowercase + " " * 5, string.ascii_uppercase + " " * 4, string.digits + " "])
    text = letters(rng, min(150, 6 * width // size + 1), str(alphabet))
    ImageDraw.Draw(line).text((0, 0), text, 255, font(size), stroke_width=int(rng.integers(1 + size // 14)))
    image, length = Image.new("L", (width, height)), (line.getbbox() or (0, 0, 0))[2]
    for top in range(0, height, line.height):
        image.paste(line, (-int(rng.integers(1 + max(0, length - width))), top))
    return image


def stripes(rng, width, height):
    """Evenly spaced, as in a fence or a radiator."""
    phase = np.linspace(0, spread(rng, 3, max(4, width / 4)), 4 * width) % 1
    return enlarged(phase < rng.uniform(0.15, 0.85), width, height)


def spines(rng, width, height):
    """Uneven bars of many shades and heights, as on a bookshelf or in a chart."""
    count = int(rng.integers(6, 30))
    bars = np.repeat(np.arange(count), rng.integers(2, 7, count))
    cells = (np.linspace(1, 0, 32)[:, None] < rng.uniform(rng.uniform(0, 0.8), 1, count)) * rng.random(count)
    return enlarged(cells[:, bars], width, height)


def tiles(rng, width, height):
    """One small pattern many times over: a chessboard, windows, a fabric."""
    tile = np.eye(2) if rng.random() < 0.3 else rng.random(rng.integers(2, 6, 2)) < 0.5
    return enlarged(np.tile(tile, rng.integers(2, 16, 2)), width, height)


def crossword(rng, width, height):
    cells = np.kron(rng.random(rng.integers(4, 16, 2)) < rng.uniform(0, 0.35), np.ones((8, 8)))
    cells[::8] = cells[:, ::8] = cells[-1] = cells[:, -1] = 1
    return enlarged(cells, width, height)


def speckles(rng, width, height):
    """Like a QR code without its finder patterns, or like gravel."""
    side = int(rng.integers(6, 40))
    noise = Image.fromarray(rng.integers(0, 256, (side, side), np.uint8))
    noise = noise.resize((width, height), Image.Resampling.NEAREST if rng.random() < 0.3 else Image.Resampling.BICUBIC)
    return noise.point(lambda value: 255 * (value > 128))


def emblem(rng, width, height):
    image = Image.new("L", (width, height))
    pen = ImageDraw.Draw(image)
    shape, rings = pen.ellipse if rng.random() < 0.5 else pen.rectangle, int(rng.integers(1, 6))
    for ring in range(rings):
        x, y = np.array([width, height]) * (0.05 + 0.42 * ring / rings)
        shape((x, y, width - x, height - y), 255 * (1 - ring % 2))
    if rng.random() < 0.5:
        pen.text(
            (width / 2, height / 2), letters(rng, 2), 255 * (1 - rings % 2), font(max(4, height // 2)), anchor="mm"
        )
    return image


CODES = {"qr code": qr_code, "barcode": bar_code}
LOOK_ALIKES = (writing, writing, stripes, spines, tiles, crossword, speckles, emblem)
