"""Train detectors on labeled scans. Only this package requires PyTorch and scikit-learn."""
