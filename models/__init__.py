"""Image analysis models: arrays in, findings out. Independent of DICOM, SQL and queues."""
