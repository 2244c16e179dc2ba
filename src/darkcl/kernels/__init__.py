"""OpenCL kernels, each beside the Python that says when it applies and how it is launched.

A site is one op at one place in a plan. A variant is one kernel with one choice of its parameters, such as a tile size.
Each module's `offer` yields the variants that can run a site, best first.

To read a kernel, start with include/vectors.h and include/tensors.h, which define the macros that all of them use.
"""
