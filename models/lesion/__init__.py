"""Outlining and measuring the lesion in a dermoscopy photograph."""

ANALYSIS_NAME = "lesion"
"""The `kind` of its model cards."""
LESION_COLOUR = (0, 200, 255)
