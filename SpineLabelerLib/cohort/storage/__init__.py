"""The batch directory: the stored state of each scan, and every change to it. It needs only what Slicer bundles."""
