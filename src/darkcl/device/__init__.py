"""OpenCL devices: their limits and quirks, programs, buffers and launches. Nothing else imports pyopencl."""

from darkcl.device.workarounds.icd_loader import bind_pyopencl_to_its_loader

bind_pyopencl_to_its_loader()  # Before any module here imports pyopencl.
