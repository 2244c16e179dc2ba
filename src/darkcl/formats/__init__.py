"""The text files around a model (`.data`, names, lists and labels), and safe writing of any file."""
