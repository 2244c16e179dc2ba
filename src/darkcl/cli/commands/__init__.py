"""A file for each command. It parses its arguments, calls one workflow, and prints the result."""
