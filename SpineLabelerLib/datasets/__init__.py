"""Labeled cases and label file readers, shared by training and evaluation."""
