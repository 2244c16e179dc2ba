"""Tensors, the ops between them, each op's NumPy definition, and fusion."""
