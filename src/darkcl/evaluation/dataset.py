"""The names that training imports from here. They are defined in `darkcl.datasets`."""

from darkcl.datasets.darknet import difficult, listed, names_key
from darkcl.datasets.dataset import Report, Sample, classed, present
from darkcl.datasets.label_files import boxed, labels_of

__all__ = ["Report", "Sample", "boxed", "classed", "difficult", "labels_of", "listed", "names_key", "present"]
