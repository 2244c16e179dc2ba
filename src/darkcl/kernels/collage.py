"""The kernel that makes training's pictures."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Target
from darkcl.graph.collage import PIECES, Collage
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, grid_items, launch


@dataclass(frozen=True)
class PastePieces(Variant[Collage]):
    def launches(self, site: Site[Collage], target: Target) -> list[Launch]:
        n, h, w, c = site.output.shape
        arguments: dict[str, Argument] = {
            **{"pixels": Pointer(site.inputs[0]), "pieces": Pointer(site.inputs[1]), "y": site.output},
            **{"rows": n * h, "h": h, "w": w},
        }
        defines = {"CHANNELS": c, "PIECES": PIECES}
        return [launch("collage", target, arguments, grid_items(target, n * h, w, 1), defines=defines)]


def offer(site: Site[Collage], target: Target) -> Iterator[Variant[Collage]]:
    yield PastePieces()
