"""Segmentation nodes of the vertebral bodies."""
