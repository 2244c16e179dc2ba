"""A network's first convolution on NVIDIA's tensor cores."""

from collections.abc import Iterator
from dataclasses import dataclass

from darkcl.device.target import Target
from darkcl.graph.core import Array, Shape
from darkcl.graph.ops.conv import Conv
from darkcl.kernels.conv.common import conv_launch, pad_axis, to_halves
from darkcl.kernels.conv.sliding import can_slide, geometry, pooled_shape
from darkcl.kernels.conv.tensor_cores import FIRST_PTX, shuffled_filters
from darkcl.kernels.launch import Argument, Launch, Pointer, Site, Variant, ceil_div, round_up

_MOST_PACKED_STEPS = 3  # Each takes 20 registers.
_PADDED_SPAN = 8
_MOST_PADDED_STEPS = 11  # Each takes 10.
_THREADS = 128
_WARPS_PER_UNIT = 32


def _layout(site: Site[Conv]) -> tuple[int, int] | None:
    """The kernel's SPAN and STEPS, or None if the weights are too many for its registers."""
    size, channels = site.op.window.size[0], site.inputs[0].shape.c
    for span, most in ((size, _MOST_PACKED_STEPS), (_PADDED_SPAN, _MOST_PADDED_STEPS)):
        if size <= span and (steps := ceil_div(size * span * channels, 16)) <= most:
            return span, steps
    return None


@dataclass(frozen=True)
class TensorStem(Variant[Conv]):
    stored_as = "tensor_stem"
    risky = True

    def launches(self, site: Site[Conv], target: Target) -> list[Launch]:
        (x, weights, *_), out, (sizes, defines) = site.inputs, pooled_shape(site), geometry(site)
        layout = _layout(site)
        assert layout
        panels, (span, steps) = ceil_div(out.c, 32), layout
        # A long run makes loading the weights worthwhile, but there must be enough runs to fill the device.
        wanted_runs = ceil_div(_WARPS_PER_UNIT * target.compute_units, out.n * out.h * panels)
        run = round_up(ceil_div(out.w, wanted_runs), 32 // site.op.pool**2)
        runs = ceil_div(out.w, run)
        packed = weights.packed(Shape(panels, steps, 32, 16), _pack_fragments, span, dtype="float16")
        arguments: dict[str, Argument] = {"x": Pointer(x), "weights": Pointer(packed), **sizes}
        arguments |= {"run": run, "runs": runs, "panels": panels}
        defines |= {"CHANNELS": x.shape.c, "SPAN": span, "STEPS": steps, "THREADS": _THREADS}
        items = 32 * out.n * out.h * runs * panels
        return [conv_launch("tensor_stem", site, target, arguments, items, 8, defines, group=_THREADS)]


def _pack_fragments(weights: Array, span: int) -> Array:
    """Weights as [panel][step][filter][16 depths], in Darknet's order of depth. Each lane loads four halves."""
    rows = pad_axis(to_halves(weights), 2, span).transpose(0, 3, 1, 2).reshape(len(weights), -1)
    rows = pad_axis(pad_axis(rows, 0, 32), 1, 16)
    fragments: Array = rows.reshape(len(rows) // 32, 32, -1, 16)[:, shuffled_filters(32)].transpose(0, 2, 1, 3)
    return fragments


def offer(site: Site[Conv], target: Target) -> Iterator[Variant[Conv]]:
    suits = site.inputs[0].planar and site.output.half and can_slide(site.op.window) and _layout(site)
    if suits and target.ptx >= FIRST_PTX:
        yield TensorStem()
