"""ONNX Runtime's inference interface."""
