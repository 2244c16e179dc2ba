"""Run a model on many pictures and videos, and write the results as they come."""
