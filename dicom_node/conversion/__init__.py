"""From image files to DICOM instances."""
