"""Scans, DICOM exports and other things that tests are built from."""
