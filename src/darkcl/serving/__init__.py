"""`darkcl serve`: detection for camera software, over HTTP and over Frigate's ZMQ protocol."""
