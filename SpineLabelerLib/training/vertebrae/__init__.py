"""Training of the network that segments whole vertebrae on CT."""
