"""The parts of `darkcl.darknet`, under the names that darknet.py gives them."""
