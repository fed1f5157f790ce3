"""The annotation and finding types of the strata model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from models.findings import Finding
from models.measurement import Measurement
from models.strata.stratum import Stratum

DISORDER_NOTE_CODE = "strata_out_of_order"
TILT_NOTE_CODE = "tilted"


class DepthOrigin(StrEnum):
    """What depths are measured from."""

    FIRST_SECTION = "first section"
    SURFACE = "skin surface"


class MissingReason(StrEnum):
    """Why a boundary has no depth. The value is the remark that a clinician reads."""

    NOT_REACHED = "not reached"
    ABOVE_STACK = "above the first section"
    IN_GAP = "where sections are missing"
    SURFACE_NOT_SEEN = "skin surface not seen"


INTERFACE_STRATA = tuple(Stratum)[1:]
"""The strata whose upper interface has a depth measurement."""


def get_depth_key(stratum: Stratum, origin: DepthOrigin) -> str:
    """Return the measurement key. Depths from different origins have different keys."""
    qualifier = "_from_first_section" if origin is DepthOrigin.FIRST_SECTION else ""
    return f"{stratum.initials.lower()}_depth{qualifier}_um"


class Estimator(StrEnum):
    """How the sections' probabilities become strata and depths."""

    ORDERED = "ordered"
    """Calibrated probabilities, decoded in anatomical order."""
    PAPER = "paper"
    """Each section on its own, and depths by counting sections."""


@dataclass(frozen=True)
class StrataAnnotation:
    """The 1-based number of the first section of each stratum.

    None is "not reached". A stratum that ends above the stack has the same start as the next one.
    """

    ve_start: int | None
    dej_start: int | None
    pd_start: int | None
    surface: int | None = None
    """The first section that shows skin, where the stack begins above it and that was annotated."""


@dataclass(frozen=True, kw_only=True)
class StrataFinding(Finding):
    """The strata of one stack. Per-section values are in the order of the stack's sections.

    `labels` holds Stratum values, and 0 above the skin or where a section is not usable.
    Only a mosaic has more than one row and column of them.
    """

    probabilities: NDArray[np.float32]
    """(sections, 4), in the order of Stratum."""
    origin: DepthOrigin | None
    """None where there are no depths: a single section or a mosaic."""
    missing_reasons: tuple[MissingReason | None, ...] = ()
    """For each of `get_depths()`, why it has no value."""
    estimator: Estimator = Estimator.ORDERED
    section_depths_um: tuple[float, ...] = ()
    """The stack's own `depths_um`."""
    deepest_first: bool = False
    """Whether the sections are ordered deepest first, so depths count from the other end."""
    first_section_depth_um: float | None = None
    """Below the skin surface, where the origin comes from the stack's recorded depths. None where
    the model located the surface, or the origin is the first section."""
    images: Mapping[int, NDArray[np.uint8]] = field(default_factory=dict, repr=False, compare=False)
    """The preprocessed usable sections by index, so that rendering decodes nothing."""

    def get_csv_cells(self) -> Mapping[str, str]:
        """Return the origin of the depths and their estimator, where there are depths."""
        return {"depths_from": self.origin, "estimator": self.estimator} if self.origin else {}

    def get_section_profile(self) -> dict[str, object]:
        """Return each section's depth, labels and probabilities."""
        return {
            "origin": self.origin,
            "first_section_depth_um": self.first_section_depth_um,
            "depths_um": list(self.section_depths_um),
            "labels": self.labels.tolist(),
            "probabilities": self.probabilities.astype(float).round(3).tolist(),
        }

    def get_depths(self) -> list[Measurement]:
        """Return the depth of each of INTERFACE_STRATA; empty for a single section or a mosaic."""
        if self.origin is None:
            return []
        by_key = {measurement.key: measurement for measurement in self.measurements}
        return [by_key[get_depth_key(stratum, self.origin)] for stratum in INTERFACE_STRATA]
