"""What darknet.py takes from libdarknet. `darkcl.darknet` is the public module."""
