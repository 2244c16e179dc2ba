"""Gradient rules and losses."""
