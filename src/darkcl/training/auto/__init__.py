"""`darkcl train`: from a data set and a time limit to a run folder, with every other setting chosen."""
