"""Loads the stack that a manifest row names."""

from dataclasses import replace

from dicom_node.series.sources import FallbackSpacing, StackSource
from models.errors import InputDeclinedError
from models.images import Stack
from models.modality import ImagingModality
from worker.datasets.discovery import InputDiscovery
from worker.datasets.inputs import BatchInput
from worker.datasets.manifests.strata import StrataRow

PLACEHOLDER_SPACING = FallbackSpacing(pixel_um=1, step_um=1)
"""Lets sections be counted and shown where their geometry is not known. Never for measuring."""
_MULTIPLE_STACKS_MESSAGE = "It holds {} stacks. `dermnode scan` writes a row for each."


def find_stack_input(row: StrataRow) -> BatchInput:
    """Return the input of `row`. Raises InputDeclinedError unless there is exactly one."""
    first, *others = InputDiscovery(ImagingModality.RCM).resolve_manifest_path(
        row.path, row.series, row.cells.get_ordinal("sections")
    )
    if others:
        errors = (batch_input.error for batch_input in (first, *others) if batch_input.error)
        raise next(errors, InputDeclinedError(_MULTIPLE_STACKS_MESSAGE.format(1 + len(others))))
    return replace(first, row=row.cells, part=row.part)


def read_single_stack(batch_input: BatchInput, spacing: FallbackSpacing) -> StackSource:
    """Open the only stack of `batch_input`. Raises InputDeclinedError or JobHeldError."""
    first, *others = batch_input.read_sources(spacing)
    if others:
        raise InputDeclinedError(_MULTIPLE_STACKS_MESSAGE.format(1 + len(others)))
    if not isinstance(first, StackSource):
        raise InputDeclinedError("It is a photograph, not a stack.")
    return first


def load_display_stack(row: StrataRow) -> Stack:
    """Load the sections in the order that annotations index, with PLACEHOLDER_SPACING."""
    return read_single_stack(find_stack_input(row), PLACEHOLDER_SPACING).stack
