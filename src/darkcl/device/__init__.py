"""OpenCL devices: their limits and quirks, programs, buffers and launches. Nothing else imports pyopencl."""
