"""Other libraries' interfaces, a folder each. Functions and arguments keep those libraries' names."""
