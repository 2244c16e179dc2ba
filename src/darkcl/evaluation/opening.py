"""The names that training imports from here. They are defined in `darkcl.datasets`."""

from darkcl.datasets.darknet import data_paths, listed_in

__all__ = ["data_paths", "listed_in"]
