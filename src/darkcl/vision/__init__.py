"""Pictures and boxes on the host."""
