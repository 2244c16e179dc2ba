"""Where ONNX Runtime defines its exceptions and options."""

from darkcl.compat.onnxruntime.errors import *  # noqa: F403
from darkcl.compat.onnxruntime.options import *  # noqa: F403
