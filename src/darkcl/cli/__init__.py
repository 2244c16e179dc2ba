"""The `darkcl` command, in Darknet's own grammar."""
