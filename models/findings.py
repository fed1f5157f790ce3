"""The typed output of every analysis."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.measurement import Measurement


@dataclass(frozen=True)
class Note:
    """A sentence that a clinician should read beside the measurements."""

    code: str
    """Stable identifier. Programs test this, never `text`."""
    text: str


@dataclass(frozen=True)
class Classification:
    """One value from a fixed set, such as a vessel pattern."""

    key: str
    """Stable identifier: the CSV column, the name in SQL and the concept code in the report."""
    name: str
    """For a clinician, at most 64 ASCII characters."""
    value: str
    """Stable identifier of the class, which is also shown to the clinician."""
    reported: bool = True
    """False keeps it out of the report, where the model's evidence does not support it."""


@dataclass(frozen=True)
class HeightMap:
    """The depth of one surface across the field of view."""

    key: str
    name: str
    depths_um: NDArray[np.float32]
    """Shape (rows, columns), on a grid that divides the field evenly. NaN where not measured."""


@dataclass(frozen=True, kw_only=True)
class Finding:
    """The result of one analysis of one stack or photograph.

    An analysis may subclass it to pass more to its summary image, or to analyses that require it.
    """

    labels: NDArray[np.uint8]
    """The label map, of shape (images, rows, columns), on a grid that divides each image evenly.
    A value is the 1-based index of one of the analysis's segments, or 0 for none."""
    measurements: tuple[Measurement, ...] = ()
    classifications: tuple[Classification, ...] = ()
    height_maps: tuple[HeightMap, ...] = ()
    notes: tuple[Note, ...] = ()
    segment_remark: str = ""
    """A caution that viewers show after the name of each segment, such as "unsure"."""

    def has_note(self, code: str) -> bool:
        """Return whether one of the notes has this code."""
        return any(note.code == code for note in self.notes)

    def get_csv_cells(self) -> Mapping[str, str]:
        """Return this analysis's own columns of measurements.csv, besides the typed results."""
        return {}

    def get_section_profile(self) -> dict[str, object] | None:
        """Return JSON data for each section of a stack, which the node stores for the console."""
        return None
