"""What distinguishes the jobs of one input. Imports no SQL library, so routing can use it."""

from enum import StrEnum
from typing import NamedTuple


class Purpose(StrEnum):
    """Whom results are for. Research results never reach a clinical destination."""

    CLINICAL = "clinical"
    RESEARCH = "research"

    @classmethod
    def from_flag(cls, research: bool) -> Purpose:
        """Convert the `research` flag of a destination or a row."""
        return cls.RESEARCH if research else cls.CLINICAL


class JobKey(NamedTuple):
    """The jobs of one input with equal keys are revisions of each other."""

    analysis: str | None
    """None while the modality of the input is unknown."""
    purpose: Purpose
