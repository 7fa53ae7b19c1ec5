"""Volumes, sagittal stacks and reformats, with their transforms to RAS coordinates."""
