"""The array operations that ONNX operators are written in.

A value is a NumPy array if it depends on no input's values, and is then computed at once. Otherwise it is `Computed`:
a formula over views of the graph's tensors, which becomes a node only when something needs it in memory.
"""
