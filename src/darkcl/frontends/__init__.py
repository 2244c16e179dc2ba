"""Each model format's files to a `Model`, and back. Only these packages know a format."""
