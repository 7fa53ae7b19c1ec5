"""The findings of a result. The report, tables, DICOM SR, images and panel all state this one list."""
