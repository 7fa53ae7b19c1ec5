"""Labeling: selects the vertebral column from a detector's candidates, and assigns a level to each body.

Each stage keeps its tuning constants in one frozen parameter class. Section numbers refer to the thesis.
"""
