"""Measurements and level lookup, as pure functions of the vertebrae, the discs and the patient orientation."""
