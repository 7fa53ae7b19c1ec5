"""Segmentation of whole vertebrae on CT: body, pedicles, arch and processes."""
