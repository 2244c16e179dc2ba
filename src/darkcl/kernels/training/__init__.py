"""The kernels that only training uses."""
