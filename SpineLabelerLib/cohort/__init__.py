"""Label many scans into one batch directory, with tables and a gallery."""
