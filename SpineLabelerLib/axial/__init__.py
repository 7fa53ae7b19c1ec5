"""Detect the vertebra on a single axial CT slice."""
