"""Train the thesis's sliding-window detectors."""
