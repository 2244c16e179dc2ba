"""The ops that graphs are made of, each with its NumPy definition."""
