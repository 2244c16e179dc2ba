"""Layers that read earlier ones: `[route]`, `[shortcut]`, `[sam]` and `[scale_channels]`."""

from functools import partial
from operator import add, mul

import numpy as np

from darkcl.formats.options import Options
from darkcl.frontends.darknet.builder import Builder, Layer, ShapeMismatchError, size_of
from darkcl.frontends.darknet.layers.activation import activated, activation_name
from darkcl.frontends.darknet.parameters import Blob
from darkcl.graph.core import Array, Shape, Tensor, deferred
from darkcl.graph.ops.movement import Concat, Slice

_TAKE_VECTORS = ("connected", "conn", "softmax", "soft", "rnn", "gru", "lstm", "detection", "cost")


def route(section: Options, net: Builder) -> Layer:
    section.accept("stream wait_stream")
    sources = net.earlier(section, "layers")
    groups = section.integer("groups", 1)
    group = section.integer("group_id", 0, least=0, most=groups - 1)
    first_index, first = sources[0]
    # Layers of different sizes are flattened and concatenated, which works only if the next layer takes a vector.
    as_vector = any(after.name in _TAKE_VECTORS for after in net.sections[len(net.layers) + 1 :][:1])
    uneven = [(index, layer.tensor) for index, layer in sources if layer.tensor.shape[:3] != first.tensor.shape[:3]]
    if uneven and not as_vector:
        index, x = uneven[0]
        raise ShapeMismatchError(
            f"it joins layer {first_index} ({size_of(first.tensor)}) and layer {index} ({size_of(x)}), "
            "whose sizes differ"
        )
    parts = []
    for index, layer in sources:
        x = net.flattened(layer.tensor) if uneven else layer.tensor
        if x.shape.c % groups:
            raise section.error(f"groups={groups} must divide the {x.shape.c} channels of layer {index}", "groups")
        count = x.shape.c // groups
        parts.append(x if groups == 1 else net.add(Slice(group * count, count), x))
    return Layer(parts[0] if len(parts) == 1 else net.add(Concat(), *parts), flat=bool(uneven))


def shortcut(section: Options, net: Builder) -> Layer:
    x, sources, name = net.x, net.earlier(section, "from"), activation_name(section, "linear")
    others = [_fitted(net, layer.tensor, x, index) for index, layer in sources]
    operations = x.shape.size // x.shape.n * len(sources)
    weights = _term_weights(section, net, 1 + len(others))
    alpha, beta = section.number("alpha", 1), section.number("beta", 1)
    if (alpha, beta) != (1, 1):
        if weights or len(others) > 1:
            raise section.error("alpha= and beta= need one layer in from=, and no weights_type=", "alpha")
        # alpha scales only the values that something is added to.
        scales = _where_added(sources[0][1].tensor.shape, x.shape, alpha)
        return Layer(activated(net, name, x, scales, *others, of=lambda a, own, b: a * own + b * beta), operations)
    total = net.formula(mul, x, weights[0]) if weights else x
    for count, other in enumerate(others, 1):
        finish = name if count == len(others) else "linear"
        if weights:
            total = activated(net, finish, total, other, weights[count], of=lambda a, b, weight: a + b * weight)
        else:
            total = activated(net, finish, total, other, of=add)
    return Layer(total, operations * (2 if weights else 1))


def _term_weights(section: Options, net: Builder, terms: int) -> list[Tensor]:
    """What each term of a weighted shortcut is multiplied by. Empty if it has no weights."""
    kind = section.choice("weights_type", "none", ("none", "per_feature", "per_layer", "per_channel"))
    if kind == "none":
        section.accept("weights_normalization")
        return []
    rule = section.choice("weights_normalization", "none", ("none", "relu", "avg_relu", "softmax"))
    shape = Shape(1, 1, 1, net.x.shape.c)
    blob = net.parameters.take("scale", terms * (shape.c if kind == "per_channel" else 1))
    return [
        deferred((blob, term), shape, partial(_term_weight, blob, rule, terms, term, shape)) for term in range(terms)
    ]


def _term_weight(blob: Blob, rule: str, terms: int, term: int, shape: Shape) -> Array:
    weights = blob.read().reshape(terms, -1)
    if rule != "none":
        weights = np.exp(weights - weights.max(axis=0)) if rule == "softmax" else weights.clip(1e-3)
        weights = weights / (weights.sum(axis=0) + 1e-4)
    return np.broadcast_to(weights[term], shape)


def _where_added(other: Shape, x: Shape, value: float) -> Tensor:
    """`value` wherever `other` lands when it is fitted to `x`, and 1 elsewhere."""

    def load() -> Array:
        landed = _spread(np.zeros((other.c, other.h, other.w), np.int8), (x.c, x.h, x.w))
        return np.where(landed < 0, 1, value).transpose(1, 2, 0)

    return deferred(("where added", other[1:], value), x._replace(n=1), load)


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


def sam(section: Options, net: Builder) -> Layer:
    index, layer = net.one_earlier(section, "from")
    return _scaled(section, net, index, layer.tensor.shape)


def scale_channels(section: Options, net: Builder) -> Layer:
    index, layer = net.one_earlier(section, "from")
    shape = layer.tensor.shape
    return _scaled(section, net, index, shape._replace(c=1) if section.flag("scale_wh") else shape._replace(h=1, w=1))


def _scaled(section: Options, net: Builder, index: int, wanted: Shape) -> Layer:
    """Layer `index` times this layer's input, which must have the shape `wanted`."""
    scales, x = net.x, net.layers[index].tensor
    if scales.shape != wanted:
        needs = f"{wanted.w}x{wanted.h}x{wanted.c}"
        raise ShapeMismatchError(
            f"it needs a {needs} input to scale layer {index} ({size_of(x)}), not {size_of(scales)}"
        )
    return Layer(activated(net, activation_name(section, "linear"), x, scales, of=mul))
