"""How an analysis's results are coded and numbered. Imports no DICOM library."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from models.bundle import ModelCard

if TYPE_CHECKING:
    from models.findings import Finding

PRIVATE_SCHEME = "99DERMNODE"
"""For concepts that no standard scheme has a code for (PS3.3 8.2)."""


class Concept(NamedTuple):
    """A coded concept. Others store and query it, so its meaning never changes."""

    value: str
    scheme: str
    meaning: str


TISSUE = Concept("85756007", "SCT", "Tissue")
ABNORMAL_STRUCTURE = Concept("49755003", "SCT", "Morphologically Abnormal Structure")


@dataclass(frozen=True)
class Segment:
    """One value of a finding's label map."""

    concept: Concept
    colour: tuple[int, int, int]
    """sRGB, from 0 to 255."""
    category: Concept = TISSUE
    """The Segmented Property Category (CID 7150)."""
    is_outline: bool = False
    """Whether the SEG holds only the region's inner boundary, so that its colours stay visible."""


@dataclass(frozen=True)
class ResultDescription:
    """The codes, segments and series of one analysis."""

    title: str
    """The start of each series description, such as "Strata" in "Strata report"."""
    finding_type: Concept
    segments: tuple[Segment, ...]
    series_offset: int
    """Added to each series number: a multiple of 10 below 100, unique within the modality."""


@dataclass(frozen=True)
class DescribedFinding:
    """A finding, with what the writers need to know about its analysis and its model."""

    finding: Finding
    description: ResultDescription
    card: ModelCard
