"""Where a result comes from, and how far it may be trusted. Imports no DICOM library."""

from dataclasses import dataclass

from dicom_node.io.dicom_file import DicomFile
from models.bundle import ModelCard

DISCLAIMER = "Automated result: preliminary, unverified, not for diagnosis."
RESEARCH_LABEL = "RESEARCH USE ONLY: the model has not been shown to be fit for this input."


@dataclass(frozen=True)
class Provenance:
    """The models, revision and purpose of a set of results."""

    cards: tuple[ModelCard, ...]
    """Of the models that ran, in order. Empty where the input was declined before any did."""
    revision: int = 1
    predecessors: tuple[DicomFile, ...] = ()
    """The previous revision's files. A report names the reports and notices among them."""
    research: bool = False
    series_offset: int = 0
    """That of the analysis: see `ResultDescription`."""


def build_caption(provenance: Provenance) -> list[str]:
    """Return the sentences that accompany every result, in the report and on the summary."""
    lines = [RESEARCH_LABEL, DISCLAIMER] if provenance.research else [DISCLAIMER]
    lines += [f"Model: {card.label}. {card.scope}" for card in provenance.cards]
    if provenance.revision > 1:
        lines.append(f"Revision {provenance.revision}: replaces earlier results for this series.")
    return lines
