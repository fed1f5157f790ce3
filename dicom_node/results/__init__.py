"""Writes findings as DICOM objects. The entry point is `writer.write_results`."""
