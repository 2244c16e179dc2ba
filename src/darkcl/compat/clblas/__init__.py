"""A C library with clBLAS's binary interface.

No Python runs in the program that loads it. At the first call of each shape, the library asks a Python process, the
planner, which checks the arguments and answers with checked kernels and their launches. The library keeps that plan,
and enqueues it on the caller's queue. So it needs no libpython, and uses only the caller's own OpenCL loader.
"""
