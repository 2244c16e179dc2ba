"""Chains: consecutive small layers that run in one launch, on NVIDIA's GPUs in FP16."""
