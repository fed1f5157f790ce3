"""What the lesion model returns."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from models.dermoscopy.image_ops import Mask
from models.dermoscopy.preparation import PreparedPhotograph
from models.findings import Finding

type Point = tuple[float, float]
"""(x, y) in pixels. (0, 0) is the top left corner of the top left pixel, as in a DICOM SCOORD."""


class LesionStatus(StrEnum):
    """The outcome of outlining."""

    OUTLINED = "outlined"
    NONE = "none"
    CUT_OFF = "cut_off"
    """The outline touches the edge of the field of view."""
    UNSURE = "unsure"
    SEVERAL = "several"

    @property
    def is_measurable(self) -> bool:
        """Whether the outline is of one lesion, and reliable enough to be measured."""
        return self in (LesionStatus.OUTLINED, LesionStatus.CUT_OFF)


@dataclass(frozen=True)
class Outline:
    """The segmenter's output."""

    mask: Mask
    """Of the shape of the reduced photograph. Empty for NONE; holds every lesion for SEVERAL."""
    status: LesionStatus
    confidence: float
    """From 0 to 1: how sharp the border is and how well two views agree. Not a probability."""


@dataclass(frozen=True)
class Diameter:
    """A line between two points of the outline, in the original photograph's pixels."""

    start: Point
    end: Point

    @property
    def length_px(self) -> float:
        """The distance between the end points."""
        return math.dist(self.start, self.end)


@dataclass(frozen=True, kw_only=True)
class LesionFinding(Finding):
    """The outline of one photograph and its measurements. `labels` is at the working size."""

    status: LesionStatus
    confidence: float
    prepared: PreparedPhotograph | None = None
    """The preprocessed photograph, for the analyses that follow."""

    @property
    def mask(self) -> Mask:
        """Of shape (rows, columns). Empty for NONE; holds every lesion for SEVERAL."""
        return np.asarray(self.labels[0]).view(np.bool_)
