"""What `darkcl info` tells of an ONNX model."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from darkcl.frontends.onnx.model import OnnxModel
from darkcl.frontends.onnx.reader import Signature


def summarize(model: OnnxModel) -> dict[str, Any]:
    """Plain values. An open length in a shape is its symbol, or None."""
    file, (_, h, w, _) = model.file, model.input_shape
    how = {"letterbox": model.letterbox, **asdict(model.preprocessing.pixels)}
    return {
        **{"task": model.task, "layout": model.layout, "size": [w, h] if model.takes_pictures else None},
        **{"classes": model.classes, "names": model.names, "preprocessing": how if model.task else None},
        **{"inputs": list(map(_described, file.inputs)), "outputs": list(map(_described, file.outputs))},
        **{"opset": file.opset, "producer": file.producer, "parameters": model.parameter_count},
        "operators": dict(Counter(node.operator for node in file.nodes).most_common()),
        "metadata": file.metadata,
    }


def _described(signature: Signature) -> dict[str, Any]:
    dtype = None if signature.dtype is None else signature.dtype.name
    return {"name": signature.name, "type": dtype, "shape": signature.shape}
