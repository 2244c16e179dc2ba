"""The commands that work only on Darknet's own files, and print what Darknet prints."""
