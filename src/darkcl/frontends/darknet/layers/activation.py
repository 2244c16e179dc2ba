"""The `activation=` key, and the sections that only apply one: `[activation]`, `[logistic]` and `[iseg]`."""

from collections.abc import Callable

import numpy as np

from darkcl.formats.options import Options, suggestion
from darkcl.formats.text import excerpt
from darkcl.frontends.darknet.builder import MOST_CHANNELS, Builder, Layer
from darkcl.graph.activations import ACTIVATIONS, logistic
from darkcl.graph.core import Tensor, literal
from darkcl.graph.expression import Expr, exp, maximum, where_positive

_ACROSS_CHANNELS = ("normalize_channels", "normalize_channels_softmax", "normalize_channels_softmax_maxval")
_NAMES = (*ACTIVATIONS, *_ACROSS_CHANNELS)
_OTHER_NAMES = {"sigmoid": "logistic", "leakyrelu": "leaky", "lrelu": "leaky", "identity": "linear", "none": "linear"}


def activation_name(section: Options, default: str, key: str = "activation") -> str:
    name = section.text(key, default)
    if name in _NAMES:
        return name
    if name.lower() == "silu":  # Darknet trains it as relu, so its weights need relu.
        section.warn(
            f"{key}=silu runs as relu, as in Darknet, which does not know that name. For SiLU, write swish", key
        )
        return "relu"
    hint = suggestion(_OTHER_NAMES.get(name.lower().replace("_", ""), name), _NAMES)
    section.warn(f"{key}={excerpt(name)} is unknown, so it is relu, as in Darknet{hint}", key)
    return "relu"


def activated(net: Builder, name: str, *inputs: Tensor, of: Callable[..., Expr] = lambda value: value) -> Tensor:
    """The activation `name` of a formula of the inputs."""
    if name in ACTIVATIONS:
        return net.formula(lambda *values: ACTIVATIONS[name](of(*values)), *inputs)
    x = net.formula(of, *inputs)
    channels = x.shape.c
    if name == "normalize_channels":
        parts = net.formula(lambda value: maximum(value, 0), x)
    elif name == "normalize_channels_softmax":
        parts = net.formula(exp, x)
    else:
        parts = net.formula(lambda value, largest: exp(value - largest), x, net.across_channels(x, "max"))
    return net.formula(lambda part, mean: part / (mean * channels + 1e-4), parts, net.across_channels(parts, "mean"))


def activation(section: Options, net: Builder) -> Layer:
    return Layer(activated(net, activation_name(section, "linear"), net.x), flat=net.flat)


def logistic_layer(section: Options, net: Builder) -> Layer:
    return Layer(activated(net, "logistic", net.x), flat=net.flat)


def iseg(section: Options, net: Builder) -> Layer:
    """Each pixel has its classes' scores, and then an embedding that tells instances apart."""
    classes = section.integer("classes", 20, most=MOST_CHANNELS)
    ids = section.integer("ids", 32, least=0, most=MOST_CHANNELS)
    net.require_channels(section, classes + ids, f"{classes} classes + {ids} ids")
    is_class = literal(np.arange(classes + ids) < classes)
    return Layer(net.formula(lambda value, squash: where_positive(squash, logistic(value), value), net.x, is_class))
