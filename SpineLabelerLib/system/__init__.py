"""Operating system services for the whole library: errors, threads, process pools, locks and atomic file writes."""
