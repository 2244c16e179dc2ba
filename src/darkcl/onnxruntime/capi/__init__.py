"""The inner modules of ONNX Runtime that programs import, mostly for its exceptions."""

from darkcl.onnxruntime.capi import onnxruntime_inference_collection, onnxruntime_pybind11_state

__all__ = ["onnxruntime_inference_collection", "onnxruntime_pybind11_state"]
