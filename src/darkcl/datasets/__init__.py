"""Labelled data sets as tools export them. `opening.open_dataset` reads any format into a `dataset.Dataset`."""
