"""The parts of `darkcl.dnn`, under the names that OpenCV gives them."""
