"""A test double of the Slicer application: real MRML from slicer-core, and PySide6 restricted to PythonQt's API."""
