"""Darknet's files: cfg, weights, `.data`, names, lists and labels."""
