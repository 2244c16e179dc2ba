"""Video: read it, detect in it, write it, and show it live."""
