"""Write detections to files: JSON, CSV, label files and drawn pictures."""
