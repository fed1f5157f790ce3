"""Loads the photograph that a manifest row names."""

from pathlib import Path

from dicom_node.series.sources import FallbackSpacing, PhotographSource
from models.errors import DermnodeError
from models.modality import ImagingModality
from worker.datasets.discovery import InputDiscovery
from worker.datasets.inputs import BatchInput

_NOT_ONE_PHOTOGRAPH = "image is not one photograph"


def find_photograph_input(path: Path) -> BatchInput:
    """Return the input at `path`. Raises DermnodeError unless there is exactly one."""
    first, *others = InputDiscovery(ImagingModality.DERMOSCOPY).resolve_manifest_path(path)
    if others:
        raise DermnodeError(_NOT_ONE_PHOTOGRAPH)
    return first


def read_photograph(batch_input: BatchInput, spacing: FallbackSpacing) -> PhotographSource:
    """Decode `batch_input`. Raises DermnodeError if it is not a readable photograph."""
    source = batch_input.read_sources(spacing)[0]
    if not isinstance(source, PhotographSource):
        raise DermnodeError(_NOT_ONE_PHOTOGRAPH)
    return source
