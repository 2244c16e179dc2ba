"""Kernels for arrays of any rank and type, which ONNX models need."""
