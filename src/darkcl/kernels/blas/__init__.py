"""The kernels of darkcl.blas. The products share their innermost loops with the convolutions."""
