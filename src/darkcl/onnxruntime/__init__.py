"""ONNX Runtime's inference calls on an OpenCL device: `import darkcl.onnxruntime as ort` is a script's only change.

For a library that imports the real one, first set `sys.modules["onnxruntime"] = darkcl.onnxruntime`.
"""

from darkcl.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from darkcl.compat.onnxruntime.session import (
    InferenceSession,
    ModelMetadata,
    NodeArg,
    get_available_providers,
    get_device,
)
from darkcl.compat.onnxruntime.values import IOBinding, OrtValue
from darkcl.onnxruntime import capi

__version__ = "1.22.0"  # Of the interface. Libraries compare it with the oldest ONNX Runtime that they support.

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "capi",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "preload_dlls",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_seed",
]

get_all_providers = get_available_providers


def get_version_string() -> str:
    return __version__


def _ignore(*args: object, **kwargs: object) -> None:
    """These calls set up ONNX Runtime's own log, telemetry, libraries and random operators."""


set_default_logger_severity = set_default_logger_verbosity = _ignore
disable_telemetry_events = enable_telemetry_events = preload_dlls = set_seed = _ignore
