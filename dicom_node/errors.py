"""Errors raised while reading a file. The messages hold no patient data."""

from models.errors import DermnodeError


class UnreadableFileError(DermnodeError):
    """The file is truncated, damaged, or not DICOM."""


class MissingUidError(DermnodeError):
    """The instance lacks a UID that is required to index it."""


class LimitExceededError(DermnodeError):
    """The input exceeds a size limit."""
