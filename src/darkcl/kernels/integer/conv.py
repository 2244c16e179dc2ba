"""Convolutions of bytes. Most are a float kernel's code, with the integer epilogue and another innermost step."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from darkcl.device.target import Family, Target
from darkcl.graph.core import Array, Shape
from darkcl.graph.ops.conv import Conv
from darkcl.graph.ops.integer import IntegerConv
from darkcl.kernels.conv import dot_products, sliding
from darkcl.kernels.conv.common import POINTWISE, pack_panels, pad_axis, window_arguments
from darkcl.kernels.conv.dot_products import DotProducts, as_words, signed_parts
from darkcl.kernels.conv.taps import tiles_by_tap
from darkcl.kernels.conv.tensor_cores import HOPPER_PTX, Mma, fits_masks, swizzled_tiles, tile_cycles, tiles_for, wgmma
from darkcl.kernels.conv.tensor_pipeline import Pipeline, ranked_pipelines
from darkcl.kernels.conv.tiled import Tiled, tilings
from darkcl.kernels.integer.common import as_conv, instructions, integer_launch
from darkcl.kernels.launch import Argument, Launch, Operand, Pointer, Site, Variant, ceil_div, grid_items, round_up

_FIRST_INTEGER_PTX = 80  # Turing's integer tensor cores have another shape.
_LARGE_OUTPUT = 1 << 15  # Values for each compute unit.
_CHUNK = 16  # The bytes that a GPU's tiled kernels load at once.


@dataclass(frozen=True)
class IntegerDotProducts(Variant[IntegerConv]):
    risky = True

    instruction: str
    width: int
    pixels: int
    vectors: int

    def launches(self, site: Site[IntegerConv], target: Target) -> list[Launch]:
        parts = site.op.small_parts if self.instruction == "AVX2" else site.op.parts
        arguments, items, defines = DotProducts(**vars(self)).geometry(as_conv(site), target, parts)
        return [integer_launch("conv/dot_products", site, target, arguments, items, self.width, defines, group=1)]


@dataclass(frozen=True)
class IntegerDepthwise(Variant[IntegerConv]):
    """It adds in floats, which is exact, since no window that it takes has a sum beyond 2^24."""

    block: sliding.Depthwise

    def launches(self, site: Site[IntegerConv], target: Target) -> list[Launch]:
        arguments, items, defines = self.block.geometry(as_conv(site), target)
        return [integer_launch("conv/depthwise", site, target, arguments, items, self.block.width, defines)]


def _in_units(site: Site[IntegerConv], size: int) -> Site[Conv]:
    """The convolution as a float kernel sees it, whose numbers are each `size` channels. Channels fill whole chunks."""
    x, weights, bias = site.inputs[:3]
    channels = round_up(x.shape.c, _CHUNK) // size
    x = replace(x, shape=x.shape._replace(c=channels), offset=x.offset // size, pitch=x.pitch // size)
    weights = replace(weights, shape=weights.shape._replace(c=channels))
    return Site(site.op.conv, (x, weights, bias), site.output)


def _input_arguments(site: Site[IntegerConv], seen: Site[Conv], weights: Operand) -> dict[str, Argument]:
    x = seen.inputs[0]
    place: dict[str, Argument] = {"x": Pointer(site.inputs[0]), "x_offset": x.offset, "x_pitch": x.pitch}
    return {**place, "weights": Pointer(weights), **window_arguments(seen)}


def _parts_in_chunks(weights: Array, parts: int) -> Array:
    """[part][filter][row][column][byte]."""
    return np.ascontiguousarray(pad_axis(signed_parts(weights, parts), 4, _CHUNK).swapaxes(0, 1))


def _pack_panels(weights: Array, parts: int, tile_n: int, tile_k: int) -> Array:
    return np.stack(
        [pack_panels(each.view(np.int32), tile_n, 4, tile_k) for each in _parts_in_chunks(weights, parts)], 1
    )


def _pack_tiles(weights: Array, parts: int, tile_n: int, tile_k: int) -> Array:
    tiles = [swizzled_tiles(each.view(np.int16), tile_n, tile_k) for each in _parts_in_chunks(weights, parts)]
    return np.ascontiguousarray(np.stack(tiles, 1)).view(np.int32)


@dataclass(frozen=True)
class IntegerTiled(Variant[IntegerConv]):
    risky = True

    instruction: str
    tiles: Tiled

    def launches(self, site: Site[IntegerConv], target: Target) -> list[Launch]:
        seen, tiles, out, parts = _in_units(site, 4), self.tiles, site.output.shape, site.op.parts
        panels, steps = ceil_div(out.c, tiles.tile_n), ceil_div(seen.inputs[1].shape.size // out.c, tiles.tile_k)
        shape = Shape(panels, parts * steps, tiles.tile_k, tiles.tile_n)
        packed = site.inputs[1].packed(shape, _pack_panels, parts, tiles.tile_n, tiles.tile_k, dtype="int32")
        arguments = _input_arguments(site, seen, packed) | {"panels": panels, "steps": steps, "parts": parts}
        defines = tiles.defines()
        defines |= {"x_type": "int", "DOT": self.instruction, "POINTWISE": site.op.window == POINTWISE}
        items = ceil_div(out.pixels, tiles.tile_m) * panels * tiles.threads
        needs = {"group": tiles.threads, "local_bytes": tiles.local_bytes, "turns": 2 * parts * steps}
        return [integer_launch("integer/tiled_words", site, target, arguments, items, 4, defines, **needs)]


@dataclass(frozen=True)
class IntegerMma(Variant[IntegerConv]):
    """The tensor cores lay out two bytes as they do one half, so the kernel moves them as halves."""

    risky = True

    tiles: Mma

    def launches(self, site: Site[IntegerConv], target: Target) -> list[Launch]:
        seen, tiles, out, parts = _in_units(site, 2), self.tiles, site.output.shape, site.op.parts
        panels, steps = ceil_div(out.c, tiles.tile_n), tiles.steps(seen)
        shape = Shape(panels, parts * steps, tiles.tile_n, tiles.tile_k // 2)
        packed = site.inputs[1].packed(shape, _pack_tiles, parts, tiles.tile_n, tiles.tile_k, dtype="int32")
        arguments = _input_arguments(site, seen, packed) | {"panels": panels, "steps": steps}
        defines = tiles.conv_defines(seen)
        defines |= {"x_type": "half", "PARTS": parts}
        items = ceil_div(out.pixels, tiles.tile_m) * panels * tiles.threads
        return [integer_launch("conv/tensor_cores", site, target, arguments, items, 8, defines, group=tiles.threads)]


def _pack_pipeline(weights: Array, *tiling: int) -> Array:
    (whole,) = _parts_in_chunks(weights, 1)
    return np.ascontiguousarray(tiles_by_tap(whole.view(np.int16), *tiling)).view(np.int32)


@dataclass(frozen=True)
class IntegerPipeline(Variant[IntegerConv]):
    risky = True

    tiles: Pipeline

    def launches(self, site: Site[IntegerConv], target: Target) -> list[Launch]:
        seen, tiles = _in_units(site, 2), self.tiles
        (sizes, items, defines), (shape, tiling) = tiles.geometry(seen, target), tiles.packing(seen)
        packed = site.inputs[1].packed(shape._replace(c=shape.c // 2), _pack_pipeline, *tiling, dtype="int32")
        arguments, defines["x_type"] = _input_arguments(site, seen, packed) | sizes, "half"
        return [integer_launch("conv/tensor_pipeline", site, target, arguments, items, 8, defines, group=tiles.threads)]


def _pack_taps(weights: Array, parts: int, width: int) -> Array:
    return pad_axis(as_words(signed_parts(weights, parts)), 0, width).transpose(1, 2, 3, 4, 0)


@dataclass(frozen=True)
class Direct(Variant[IntegerConv]):
    instruction: str = "PORTABLE"
    width: int = 1
    pixels: int = 1

    def launches(self, site: Site[IntegerConv], target: Target) -> list[Launch]:
        (x, weights, *_), out, parts = site.inputs, site.output.shape, site.op.parts
        shape = Shape(parts, site.op.window.taps, ceil_div(weights.shape.c, 4), round_up(out.c, self.width))
        packed = weights.packed(shape, _pack_taps, parts, self.width, dtype="int32")
        arguments = {"x": x, "weights": Pointer(packed), **window_arguments(as_conv(site)), "parts": parts}
        defines: dict[str, int | str] = {"DOT": self.instruction, "PIXELS": self.pixels}
        defines["WHOLE_WORDS"] = self.width > 1 and x.aligned(4)
        items = grid_items(target, out.n * out.h, ceil_div(out.w, self.pixels), ceil_div(out.c, self.width))
        turns = shape.pixels + 2 * parts * site.op.window.taps
        return [integer_launch("integer/direct", site, target, arguments, items, self.width, defines, turns=turns)]


def _is_shallow(site: Site[IntegerConv]) -> bool:
    """In such a layer, most of the time goes to the epilogue."""
    return site.inputs[1].shape.size <= 576 * site.output.shape.c


def _tensor_tiles(site: Site[IntegerConv], target: Target) -> list[Mma]:
    """Best first. Small rings best overlap the epilogue of a large, shallow layer."""
    seen, out = _in_units(site, 2), site.output.shape
    ranked = sorted(tiles_for(target), key=lambda tiles: tile_cycles(tiles, seen, target))
    is_shallow = _is_shallow(site) and out.size >= _LARGE_OUTPUT * target.compute_units
    if is_shallow and 32 < out.c <= 64:
        return [Mma(128, 64, 32, 3, 32, 64), *ranked]
    return [wgmma(64, 128, 2), *ranked] if is_shallow and out.c > 64 and target.ptx == HOPPER_PTX else ranked


def _on_gpu(site: Site[IntegerConv], target: Target) -> Iterator[Variant[IntegerConv]]:
    usable, is_tiled = (
        [*instructions(target), "PORTABLE"],
        site.inputs[0].aligned(_CHUNK) and site.inputs[0].shape.c > 4,
    )
    if is_tiled and target.ptx >= _FIRST_INTEGER_PTX and fits_masks(site.op.conv.window):
        if site.op.parts == 1 and site.op.conv.window.taps > 1 and not _is_shallow(site):
            yield from map(IntegerPipeline, ranked_pipelines(_in_units(site, 2), target, faster=True))
        yield from map(IntegerMma, _tensor_tiles(site, target))
    whole = [each for each in tilings(_in_units(site, 4), target) if each.splits == 1] if is_tiled else []
    # Another instruction is more likely to cure a fault than another tiling is.
    yield from (IntegerTiled(instruction, tiles) for tiles in whole for instruction in (usable[0], *usable[1:][-1:]))
    yield from (Direct(instruction, 8, 8) for instruction in usable)


def offer(site: Site[IntegerConv], target: Target) -> Iterator[Variant[IntegerConv]]:
    conv = as_conv(site)
    if site.op.groups > 1:
        yield from (
            IntegerDepthwise(each) for each in sliding.offer(conv, target) if isinstance(each, sliding.Depthwise)
        )
    elif target.family == Family.GPU:
        yield from _on_gpu(site, target)
    elif target.family == Family.CPU and target.is_pocl:
        for instruction in instructions(target) or ["PORTABLE"]:
            for block in list(dot_products.blocks_for(conv, target, instruction))[:1]:
                yield IntegerDotProducts(instruction, *block)
    yield Direct()
