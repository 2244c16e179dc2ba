"""What `darkcl.dnn` and `darkcl.darknet` are made of. It keeps the names of OpenCV and of darknet.py."""
