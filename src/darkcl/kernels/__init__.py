"""OpenCL kernels, each beside the Python that says when it applies and how it is launched."""
