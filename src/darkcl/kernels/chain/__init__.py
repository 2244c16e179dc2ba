"""A run of small layers in one launch, for NVIDIA GPUs in half precision."""
