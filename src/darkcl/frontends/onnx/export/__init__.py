"""A model as an ONNX graph. It is written from the lowered ops, so any layer made of known ops exports."""
