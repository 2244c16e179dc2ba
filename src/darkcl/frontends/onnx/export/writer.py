"""Collects the nodes and constants of an ONNX graph, and names its values."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, helper, numpy_helper

from darkcl.graph.core import Tensor


class Writer:
    """Values are NCHW, and known by their names."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.values: dict[Tensor, str] = {}
        self.scope = "input"  # Starts the names given next, so that a viewer shows each node's layer.

    def add(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self._node(kind, inputs, 1, attributes)[0]

    def split(self, x: str, lengths: Sequence[int], axis: int) -> list[str]:
        if len(lengths) == 1:
            return [x]
        return self._node("Split", [x, self.integers(lengths)], len(lengths), {"axis": axis})

    def concat(self, parts: Sequence[str], axis: int) -> str:
        return parts[0] if len(parts) == 1 else self.add("Concat", *parts, axis=axis)

    def reshape(self, x: str, *lengths: int) -> str:
        """The batch axis stays, and `lengths` follow it."""
        return self.add("Reshape", x, self.integers([0, *lengths]))

    def floats(self, values: ArrayLike) -> str:
        return self._constant(np.asarray(values, np.float32))

    def integers(self, values: ArrayLike) -> str:
        return self._constant(np.asarray(values, np.int64))

    def value(self, tensor: Tensor) -> str:
        if tensor not in self.values and tensor.constant:
            self.values[tensor] = self.floats(tensor.constant.load().transpose(0, 3, 1, 2))
        return self.values[tensor]

    def _constant(self, array: np.ndarray[Any, Any]) -> str:
        self.constants.append(numpy_helper.from_array(array, f"{self.scope}/constant_{len(self.constants)}"))
        return str(self.constants[-1].name)

    def _node(self, kind: str, inputs: Sequence[str], count: int, attributes: dict[str, Any]) -> list[str]:
        name = f"{self.scope}/{kind}_{len(self.nodes)}"
        outputs = [f"{name}/{index}" for index in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, outputs, name, **attributes))
        return outputs
