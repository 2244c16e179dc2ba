"""ONNX's operators, each a few lines over `arrays`. `supported_operators()` lists them."""

from darkcl.frontends.onnx.operators import (  # noqa: F401 (importing a module registers its operators)
    convolution,
    elementwise,
    indexing,
    quantization,
    reduction,
    resampling,
    sequences,
    shapes,
)
from darkcl.frontends.onnx.operators.registry import OPERATORS, in_steps, refusals, supported_operators

__all__ = ["OPERATORS", "in_steps", "refusals", "supported_operators"]
