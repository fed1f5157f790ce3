"""The DICOM files that dermnode writes or forwards. Imports no DICOM library."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

IMPORT_MARKER = "dermnode import"
"""The ManufacturerModelName of every instance converted from a plain image file."""
RESULT_MARKER = "dermnode-result"
"""The ManufacturerModelName of every result, which identifies one that a PACS sends back."""


class ObjectType(StrEnum):
    """In sending order: images go before what references them."""

    ORIGINAL = "original"
    COPY = "copy"
    SEG = "seg"
    SR = "sr"
    SUMMARY = "summary"
    NOTICE = "notice"
    REJECTION = "rejection"


class ReferenceTarget(StrEnum):
    """Which images a SEG and an SR reference."""

    VIEWABLE = "viewable"
    """The originals where viewers can open their class, else a display copy."""
    ORIGINALS = "originals"


@dataclass(frozen=True)
class DicomFile:
    """A Part 10 file, with the UIDs that are needed to send it."""

    path: Path
    object_type: ObjectType
    sop_class_uid: str
    sop_uid: str
    series_uid: str
    transfer_syntax: str
    reference_target: ReferenceTarget | None = None
    """Set where the file serves only destinations with that choice."""
