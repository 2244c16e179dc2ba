"""Compare `detect(tile=True)` with supervision's InferenceSlicer round the same network.

    python benchmarks/tiling.py [--device N] [--precision fp16] [--size 3840 2160]

The scene is generated: QR codes at random places, so that many lie across the seams. The model is `starter`.
"""

import argparse
import io

import numpy as np
import segno
import supervision as sv
from PIL import Image

import darkcl
from darkcl.inference.timing import median_ms
from darkcl.vision.tiles import OVERLAP

THRESHOLD = 0.5


def scene(size, seed=0):
    """The picture, and the centre of each code."""
    rng, picture, centres = np.random.default_rng(seed), Image.new("RGB", size, "#c8bea5"), []
    for column, row in np.ndindex(size[0] // 270, size[1] // 270):
        segno.make(f"code {column} {row}", micro=False).save(png := io.BytesIO(), "png", scale=int(rng.integers(2, 6)))
        code = Image.open(png)
        corner = np.array([column, row]) * 270 + rng.integers(0, 250 - code.width, 2)
        picture.paste(code, tuple(corner.tolist()))
        centres.append(corner + code.width / 2)
    return np.asarray(picture), np.array(centres)


def tally(boxes, centres):
    distances = abs((boxes[:, None, :2] + boxes[:, None, 2:]) / 2 - centres).max(axis=2)
    found = (distances < 15).any(axis=0).sum()
    return f"{found} of {len(centres)} codes, and {len(boxes) - found} extra boxes"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--size", nargs=2, type=int, default=[3840, 2160])
    options = parser.parse_args()
    net = darkcl.load("starter", device=options.device, precision=options.precision)
    picture, centres = scene(tuple(options.size))
    slicing = {"slice_wh": net.size, "overlap_wh": tuple(round(side * OVERLAP) for side in net.size)}
    one_by_one = sv.InferenceSlicer(lambda tile: net.detect(tile, THRESHOLD).to_supervision(), **slicing)
    batched = sv.InferenceSlicer(
        lambda tiles: [each.to_supervision() for each in net.detect(tiles, THRESHOLD)], batch_size=16, **slicing
    )
    runs = {
        "darkcl, no tiles": lambda: net.detect(picture, THRESHOLD),
        "darkcl": lambda: net.detect(picture, THRESHOLD, tile=True),
        "InferenceSlicer": lambda: one_by_one(picture),
        "InferenceSlicer, batches of 16": lambda: batched(picture),
    }
    print(net.device)
    rounds = [{name: median_ms(run, 0.5) for name, run in runs.items()} for _ in range(3)]
    for name, run in runs.items():
        print(f"{name}: {np.median([each[name] for each in rounds]):.0f} ms, {tally(run().xyxy, centres)}")


if __name__ == "__main__":
    main()
