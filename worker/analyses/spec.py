"""What an analysis declares about itself. Nothing else in the application names an analysis."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dicom_node.results.description import ResultDescription
from models.bundle import ModelBundle, ModelCard
from models.modality import ImagingModality

if TYPE_CHECKING:
    from models.findings import Finding


@dataclass(frozen=True)
class AnalysisRequest:
    """The arguments of one analysis, besides the model and the image."""

    research: bool
    parameters: Mapping[str, str]
    """Options of single analyses, such as `estimator`."""
    findings: Mapping[str, Finding]
    """Of the same image, by the name of each analysis in `AnalysisSpec.requires`."""


@dataclass(frozen=True, kw_only=True)
class AnalysisSpec[M, I]:
    """One analysis, whose model of type `M` satisfies `Model` for images of type `I`.

    No field has a default, so that a new analysis inherits no decision by accident.
    """

    name: str
    """Released: the queue, the process role, `jobs.kind` and the `kind` of its model cards."""
    title: str
    """The name as the console shows it."""
    modality: ImagingModality
    runs_by_default: bool
    """If false, it runs only where a rule's `analyses` names it, or another requires it."""
    requires: tuple[str, ...]
    """Analyses that run first in the same job, and whose findings join its results."""
    shipped_directory: Path | None
    """The bundle to use until another is activated. Without one, its jobs are held."""
    load_model: Callable[[ModelBundle, int], M]
    """Takes a bundle and a thread count. Imports the model's libraries only when called."""
    analyse: Callable[[M, I, AnalysisRequest], Finding]
    find_unmet_criterion: Callable[[ModelCard], str | None]
    """Returns why a model may not measure patients, or None if it may."""
    remedy: str
    """What an administrator does about an unmet criterion."""
    results: ResultDescription
