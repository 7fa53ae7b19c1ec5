"""Labeling results as markups nodes: corrections, reconciliation within a study, and file input and output."""
