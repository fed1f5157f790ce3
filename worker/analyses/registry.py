"""The one list of analyses. Queues, roles, routing, models and results all follow from it."""

from collections.abc import Iterable, Sequence
from typing import Any

from models.bundle import ModelCard
from models.errors import DermnodeError
from models.modality import ImagingModality
from worker.analyses.lesion import LESION
from worker.analyses.spec import AnalysisSpec
from worker.analyses.strata import STRATA
from worker.analyses.vessels import VESSELS

type Analysis = AnalysisSpec[Any, Any]

ANALYSES: dict[str, Analysis] = {analysis.name: analysis for analysis in (STRATA, LESION, VESSELS)}


class UnknownAnalysisError(DermnodeError):
    """A card, a rule or an option names an analysis that is not registered."""


def get_analysis(name: str) -> Analysis:
    """Return the registered analysis of this name. Raises UnknownAnalysisError."""
    if name not in ANALYSES:
        raise UnknownAnalysisError(f"there is no analysis {name!r}; use {', '.join(ANALYSES)}")
    return ANALYSES[name]


def list_with_requirements(name: str) -> list[Analysis]:
    """Return the analyses that one job runs, in order: all that `name` requires, then itself."""
    analysis = get_analysis(name)
    required = (list_with_requirements(required_name) for required_name in analysis.requires)
    return [*{step.name: step for steps in required for step in steps}.values(), analysis]


def select_analyses(modality: ImagingModality, names: Iterable[str] | None = None) -> list[str]:
    """Return the analyses that get a job each: of `names`, or else the modality's defaults.

    One that another selected analysis requires runs in that one's job, and is left out.
    """
    if names is None:
        names = (name for name, analysis in ANALYSES.items() if analysis.runs_by_default)
    return exclude_required(
        [name for name in dict.fromkeys(names) if get_analysis(name).modality is modality]
    )


def exclude_required(names: Sequence[str]) -> list[str]:
    """Return `names` without the analyses that another of them requires."""
    required = {step.name for name in names for step in list_with_requirements(name)[:-1]}
    return [name for name in names if name not in required]


def find_unmet_criterion(card: ModelCard) -> str | None:
    """Return why this model may measure only phantoms, or None if it may measure patients."""
    return get_analysis(card.kind).find_unmet_criterion(card)
