"""The commands that need Darknet's front end, and print what Darknet prints. `info` also takes ONNX files."""
