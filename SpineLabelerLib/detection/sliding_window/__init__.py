"""The sliding-window detectors of the thesis, with their features and models."""
