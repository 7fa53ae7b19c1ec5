"""Determine which vertebrae of a CT scan bear ribs."""
