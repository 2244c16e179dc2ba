"""Where ONNX Runtime defines its session."""

from darkcl.compat.onnxruntime.session import InferenceSession
from darkcl.compat.onnxruntime.values import IOBinding, OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
