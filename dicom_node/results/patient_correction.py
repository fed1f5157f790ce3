"""A patient's corrected details, carried to the images that were not sent again."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from pydicom import Dataset

from dicom_node.io.attributes import get_text
from dicom_node.io.part10 import read_part10_file
from dicom_node.series.sources import Source

_PER_IMAGE_KEYWORDS = ("TrackingID", "TrackingUID", "ImageLaterality", "BurnedInAnnotation")
"""What results repeat, and may differ between the images of a series."""


def correct_patient(sources: Iterable[Source], corrected_path: Path) -> list[Source]:
    """Return `sources` with the patient details of the instance at `corrected_path`."""
    return [replace(source, corrected_by=corrected_path) for source in sources]


def read_corrected_header(original_header: Dataset, corrected_path: Path) -> Dataset:
    """Return the corrected instance's header with the per-image values of `original_header`."""
    header = read_part10_file(corrected_path).dataset
    for keyword in _PER_IMAGE_KEYWORDS:
        header.pop(keyword, None)
        if value := get_text(original_header, keyword):
            setattr(header, keyword, value)
    return header
