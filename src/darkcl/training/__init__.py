"""Training a network on pictures."""
