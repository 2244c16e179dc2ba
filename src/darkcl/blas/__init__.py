"""BLAS on any OpenCL device, for NumPy and pyopencl arrays. The names in `__all__` are public."""

from darkcl.blas.routines import asum, axpy, copy, dot, gemm, gemm_batched, gemv, ger, iamax, nrm2, scal, swap

__all__ = ["asum", "axpy", "copy", "dot", "gemm", "gemm_batched", "gemv", "ger", "iamax", "nrm2", "scal", "swap"]
