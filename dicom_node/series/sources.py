"""A model's input, together with what a result needs to know about where it came from."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from dicom_node.io.part10 import Part10File
from models.images import Photograph, Stack


class SpacingOrigin(Flag):
    """Where a fallback spacing was specified. Its text completes the phrase "from the"."""

    SETTINGS = auto()
    MANIFEST = auto()
    COMMAND_LINE = auto()

    def __str__(self) -> str:
        return " and the ".join(str(member.name).lower().replace("_", " ") for member in self)


@dataclass(frozen=True)
class FallbackSpacing:
    """The spacing to use where the header has no plausible value."""

    pixel_um: float | None = None
    step_um: float | None = None
    origin: SpacingOrigin = SpacingOrigin.SETTINGS


@dataclass(frozen=True)
class StackSource:
    """A stack and its origin. The tuples have one entry per section, in the stack's order."""

    stack: Stack
    headers: tuple[Dataset, ...]
    """Without pixels. The frames of a multi-frame instance share one header."""
    frame_indices: tuple[int, ...]
    """The frame index within the instance, counted from 0."""
    paths: tuple[Path, ...]
    scale_note: str
    """Where pixel size and depth step came from, for a clinician to read."""
    phantom: bool
    original: Part10File | None = None
    """The first section's instance. None for non-DICOM files, whose headers are synthetic."""
    corrected_by: Path | None = None
    """An image of the series that was sent again with the patient's details corrected."""

    @property
    def image(self) -> Stack:
        """The model's input, under the name that all sources share."""
        return self.stack


@dataclass(frozen=True)
class PhotographSource:
    """A photograph and its origin. Attributes correspond to those of StackSource."""

    photograph: Photograph
    header: Dataset
    path: Path
    scale_note: str
    phantom: bool
    decode_full_rgb: Callable[[], NDArray[np.uint8]]
    """Decodes the photograph at its source size."""
    original: Part10File | None = None
    """None for a non-DICOM file, whose header is synthetic."""
    corrected_by: Path | None = None
    is_adjusted: bool = False
    """Whether a colour profile or a shutter makes the photograph differ from the stored samples."""

    @property
    def image(self) -> Photograph:
        """The model's input, under the name that all sources share."""
        return self.photograph


Source = StackSource | PhotographSource
