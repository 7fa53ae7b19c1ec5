"""DICOM reading: headers and uncompressed pixels through pydicom, compressed pixels through SimpleITK."""
