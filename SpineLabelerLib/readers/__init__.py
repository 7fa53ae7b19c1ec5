"""File readers, which turn NIfTI, NRRD, MetaImage, DICOM and 2-D image files into a `Volume`."""
