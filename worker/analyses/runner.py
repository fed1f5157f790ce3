"""From one stack or photograph to its result files: the part that `analyze` and the task share."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dicom_node.io.dicom_file import DicomFile, ObjectType, ReferenceTarget
from dicom_node.results.description import DescribedFinding
from dicom_node.results.lesion_caption import describe_lesion
from dicom_node.results.provenance import Provenance, build_caption
from dicom_node.results.writer import get_first_header, warm_up_writers, write_results
from dicom_node.series.sources import Source
from models.bundle import ModelBundle, ModelCard
from models.errors import JobHeldError
from models.findings import Classification, Finding, HeightMap, Note
from models.measurement import Measurement
from models.protocol import Model
from worker.analyses.registry import get_analysis, list_with_requirements
from worker.analyses.spec import AnalysisRequest


class UnvalidatedModelError(JobHeldError):
    """A model does not meet the acceptance criteria for measuring patients."""


@dataclass(frozen=True)
class AnalysisOptions:
    """The options of one run, and which result objects to write."""

    research: bool = False
    revision: int = 1
    predecessors: tuple[DicomFile, ...] = ()
    object_types: Collection[ObjectType] = (
        ObjectType.COPY,
        ObjectType.SEG,
        ObjectType.SR,
        ObjectType.SUMMARY,
    )
    references: Collection[ReferenceTarget] = (ReferenceTarget.VIEWABLE,)
    parameters: Mapping[str, str] = field(default_factory=dict)

    def build_provenance(self, analysis_name: str, cards: tuple[ModelCard, ...]) -> Provenance:
        """Return the provenance. `cards` are of the models that ran, the job's own last."""
        offset = get_analysis(analysis_name).results.series_offset
        return Provenance(cards, self.revision, self.predecessors, self.research, offset)


@dataclass(frozen=True)
class AnalysisOutput:
    """The findings of one image, and the files written for them."""

    findings: Mapping[str, Finding]
    """By analysis: the job's own first, then those that it requires."""
    summary_image: NDArray[np.uint8]
    files: list[DicomFile]

    @property
    def main_finding(self) -> Finding:
        """The finding of the job's own analysis."""
        return next(iter(self.findings.values()))

    @property
    def measurements(self) -> tuple[Measurement, ...]:
        """Those of all findings."""
        return tuple(item for finding in self.findings.values() for item in finding.measurements)

    @property
    def classifications(self) -> tuple[Classification, ...]:
        """Those of all findings."""
        return tuple(item for finding in self.findings.values() for item in finding.classifications)

    @property
    def height_maps(self) -> tuple[HeightMap, ...]:
        """Those of all findings."""
        return tuple(item for finding in self.findings.values() for item in finding.height_maps)

    @property
    def notes(self) -> tuple[Note, ...]:
        """Those of all findings."""
        return tuple(note for finding in self.findings.values() for note in finding.notes)


class AnalysisRunner:
    """The loaded models of one analysis and of those that it requires."""

    def __init__(self, name: str, bundles: Mapping[str, ModelBundle], threads: int = 1) -> None:
        """`bundles` has one for each of `list_with_requirements(name)`, by name."""
        self.name = name
        self._steps = list_with_requirements(name)
        self.cards = tuple(bundles[step.name].card for step in self._steps)
        self._models: list[Model[Any, Any]] = [
            step.load_model(bundles[step.name], threads) for step in self._steps
        ]
        warm_up_writers([(step.results, bundles[step.name].card) for step in reversed(self._steps)])

    @property
    def card(self) -> ModelCard:
        """The card of the job's own analysis."""
        return self.cards[-1]

    def warm_up(self) -> None:
        """Prepare every model, in a process that has time before its first study."""
        for model in self._models:
            model.warm_up()

    def analyse(
        self, source: Source, options: AnalysisOptions, directory: Path, number: int = 1
    ) -> AnalysisOutput:
        """Analyse `source` and write its results into `directory`.

        `number` counts the sources of one input from 1. Raises InputDeclinedError or JobHeldError.
        """
        if not (options.research or source.phantom):
            self._check_acceptance_criteria()
        findings: dict[str, Finding] = {}
        described: list[DescribedFinding] = []
        for step, model, card in zip(self._steps, self._models, self.cards, strict=True):
            required = {name: findings[name] for name in step.requires}
            request = AnalysisRequest(options.research, options.parameters, required)
            finding = step.analyse(model, source.image, request)
            findings = {step.name: finding} | findings
            described.insert(0, DescribedFinding(finding, step.results, card))
        provenance = options.build_provenance(self.name, self.cards)
        caption = [*describe_lesion(get_first_header(source)), *build_caption(provenance)]
        summary = self._models[-1].render_summary(source.image, findings[self.name], caption)
        files = write_results(
            source,
            described,
            summary,
            provenance,
            directory,
            object_types=options.object_types,
            references=options.references,
            number=number,
        )
        return AnalysisOutput(findings, summary, files)

    def _check_acceptance_criteria(self) -> None:
        for step, card in zip(self._steps, self.cards, strict=True):
            if criterion := step.find_unmet_criterion(card):
                raise UnvalidatedModelError(
                    f"The model {card.label} may not measure patients: {criterion}. {step.remedy} "
                    "For research, use analyze --research or a research destination."
                )
