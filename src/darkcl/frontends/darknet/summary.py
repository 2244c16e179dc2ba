"""A cfg's layers as plain values."""

from typing import Any

from darkcl.frontends.darknet.model import DarknetModel
from darkcl.frontends.darknet.weights import Header


def summarize(model: DarknetModel) -> dict[str, Any]:
    """The size that the weights file must have, and each layer's type, output and operations."""
    layers = [
        {"type": layer.type, "c": c, "h": h, "w": w, "outputs": c * h * w, "bflops": layer.operations / 1e9}
        for layer in model.native.layers
        for _, h, w, c in [layer.tensor.shape]
    ]
    return {"weights_bytes": Header().size + 4 * model.parameter_count, "layers": layers}
