"""Run a model on a device: arrays to arrays, and pictures to boxes."""
