"""Time a model, and tune its kernels for a device."""
