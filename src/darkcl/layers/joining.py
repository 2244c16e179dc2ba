"""Layers that read earlier ones: `[route]`, `[shortcut]` and `[scale_channels]`."""

from functools import partial

import numpy as np

from darkcl.formats.options import Options
from darkcl.graph.core import Array, Tensor
from darkcl.graph.movement import Concat, Slice
from darkcl.layers.builder import Builder, Layer, ShapeMismatchError, activation, refuse, size_of


def route(section: Options, net: Builder) -> Layer:
    section.accept("stream wait_stream")
    sources = net.earlier(section, "layers")
    groups = section.integer("groups", 1)
    group = section.integer("group_id", 0, least=0, most=groups - 1)
    first_index, first = sources[0]
    parts = []
    for index, layer in sources:
        x = layer.tensor
        if x.shape[:3] != first.tensor.shape[:3]:
            raise ShapeMismatchError(
                f"it joins layer {first_index} ({size_of(first.tensor)}) and layer {index} ({size_of(x)}), "
                "whose sizes differ"
            )
        if x.shape.c % groups:
            raise section.error(f"groups={groups} must divide the {x.shape.c} channels of layer {index}", "groups")
        count = x.shape.c // groups
        parts.append(x if groups == 1 else net.add(Slice(group * count, count), x))
    return Layer(parts[0] if len(parts) == 1 else net.add(Concat(), *parts))


def shortcut(section: Options, net: Builder) -> Layer:
    refuse(section, "weights_type")
    section.accept("weights_normalization")
    x, sources = net.x, net.earlier(section, "from")
    alpha, beta = section.number("alpha", 1), section.number("beta", 1)
    activate, total = activation(section, "linear"), x
    for count, (index, layer) in enumerate(sources, 1):
        finish = activate if count == len(sources) else lambda value: value
        other = _fitted(net, layer.tensor, x, index)
        if (alpha, beta) == (1, 1):
            total = net.formula(lambda a, b, finish=finish: finish(a + b), total, other)
        elif layer.tensor.shape == x.shape and len(sources) == 1:
            total = net.formula(lambda a, b: activate(alpha * a + beta * b), total, other)
        else:
            raise section.error("alpha= and beta= need one layer of the same size in from=", "alpha")
    return Layer(total, x.shape.size // x.shape.n * len(sources))


def _fitted(net: Builder, other: Tensor, x: Tensor, index: int) -> Tensor:
    """`other` in the shape of `x`: channels cut or filled with zeros, and pixels skipped or spread."""
    if other.shape[:3] == x.shape[:3] and other.shape.c >= x.shape.c:
        return other if other.shape == x.shape else net.add(Slice(0, x.shape.c), other)
    (_, h, w, c), (_, other_h, other_w, _) = x.shape, other.shape
    if (other_w // w, w // other_w) != (other_h // h, h // other_h):
        raise ShapeMismatchError(f"it adds layer {index} ({size_of(other)}) to {size_of(x)}, whose proportions differ")
    return net.rearranged(other, "shortcut", (c, h, w), partial(_spread, size=(c, h, w)))


def _spread(values: Array, size: tuple[int, int, int]) -> Array:
    result = np.full(size, -1, values.dtype)
    c, h, w = np.minimum(size, values.shape)
    skip, spread = max(1, values.shape[2] // size[2]), max(1, size[2] // values.shape[2])
    result[:c, : h * spread : spread, : w * spread : spread] = values[:c, : h * skip : skip, : w * skip : skip]
    return result


def scale_channels(section: Options, net: Builder) -> Layer:
    (index, layer), *_ = net.earlier(section, "from")
    scales, x = net.x, layer.tensor
    wanted = x.shape._replace(c=1) if section.flag("scale_wh") else x.shape._replace(h=1, w=1)
    if scales.shape != wanted:
        needs = f"{wanted.w}x{wanted.h}x{wanted.c}"
        raise ShapeMismatchError(
            f"it needs a {needs} input to scale layer {index} ({size_of(x)}), not {size_of(scales)}"
        )
    activate = activation(section, "linear")
    return Layer(net.formula(lambda value, scale: activate(value * scale), x, scales))
