"""Examine a device: what it is, and whether each kernel that it is offered gives right answers."""
