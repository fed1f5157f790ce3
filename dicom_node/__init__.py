"""All DICOM: receiving, sending, datasets to model inputs, findings to SEG and SR."""
