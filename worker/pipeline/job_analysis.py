"""Step 4: analyses a job's instances into findings and durable result files, outside any lock."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

from db.instances import list_complete_stack_instances
from db.session import Session
from db.tables import (
    ClassificationRow,
    FindingRow,
    HeightMapRow,
    Job,
    MeasurementRow,
    ResultInstance,
)
from dicom_node.io.dicom_file import DicomFile, ObjectType, ReferenceTarget
from dicom_node.results.decline_notice import write_decline_notice
from dicom_node.results.patient_correction import correct_patient
from dicom_node.series.loader import read_sources
from dicom_node.series.sources import FallbackSpacing, Source
from models.bundle import ModelCard
from models.errors import InputDeclinedError, JobHeldError
from models.findings import Note
from worker.analyses.registry import get_analysis, list_with_requirements
from worker.analyses.runner import AnalysisOptions, AnalysisOutput, AnalysisRunner
from worker.config.routing import route_input
from worker.config.schema import Destination
from worker.node import Node
from worker.pipeline.result_files import build_dicom_file, sync_and_build_result_row
from worker.storage.atomic_write import sync_path

_CONSOLE_OBJECTS = {ObjectType.SEG, ObjectType.SR, ObjectType.SUMMARY}
"""Written for the console, even if no destination takes them."""
_REPORT_OBJECTS = (ObjectType.SR, ObjectType.NOTICE)


class MissingModelError(JobHeldError):
    """An analysis of the job has no active model."""


class RunnerCache:
    """The runner of each analysis, loaded again when one of its active models changes."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._entries: dict[str, tuple[list[Path], AnalysisRunner]] = {}

    def __getitem__(self, analysis: str) -> AnalysisRunner:
        """Raises MissingModelError or InvalidBundleError."""
        models, steps = self._node.models, list_with_requirements(analysis)
        try:
            directories = [models.get_active_directory(step.name) for step in steps]
        except JobHeldError as error:
            raise MissingModelError(str(error)) from error
        if analysis not in self._entries or self._entries[analysis][0] != directories:
            bundles = models.load_active_bundles(analysis)
            runner = AnalysisRunner(analysis, bundles, self._node.settings.threads)
            self._entries[analysis] = directories, runner
        return self._entries[analysis][1]


@dataclass(frozen=True)
class JobSpec:
    """A snapshot of the rows of a claimed job."""

    analysis: str
    paths: list[Path]
    """The instances to analyse, without those of incomplete stacks."""
    identity_path: Path
    """The instance that has the patient's latest details."""
    has_mixed_details: bool
    """Whether the patient's details differ between the instances."""
    incomplete_reason: str
    fallback_spacing: FallbackSpacing
    options: AnalysisOptions
    destinations: list[Destination]

    @classmethod
    def from_job(cls, node: Node, session: Session, job: Job) -> Self:
        """Read the snapshot of `job`, routed by the current settings."""
        images = job.input.images
        routing = route_input(node.settings, job.input)
        destinations = routing.get_destinations(job.purpose)
        object_types = {
            ObjectType(name) for destination in destinations for name in destination.objects
        }
        references = {destination.reference for destination in destinations}
        paths = {image: node.data_directory / image.path for image in images if image.path}
        reason = job.incomplete_reason
        usable = list_complete_stack_instances(session, job.input) if reason else images
        if removed_count := len(images) - len(paths):
            usable = []
            reason = f"The series is incomplete: {removed_count} earlier images have been removed."
        return cls(
            analysis=str(job.kind),
            paths=[paths[image] for image in usable],
            identity_path=next(reversed(paths.values()), node.data_directory / "removed"),
            has_mixed_details=len({image.patient_details for image in images}) > 1,
            incomplete_reason=reason,
            fallback_spacing=routing.fallback_spacing,
            options=AnalysisOptions(
                research=job.research,
                revision=job.revision,
                predecessors=_find_predecessors(node, job),
                object_types=object_types | _CONSOLE_OBJECTS,
                references=references or {ReferenceTarget.VIEWABLE},
            ),
            destinations=destinations,
        )


@dataclass
class JobOutput:
    """The rows that a finished attempt commits."""

    cards: tuple[ModelCard, ...] = ()
    """Of the models that ran, that of the job's own analysis last."""
    findings: list[FindingRow] = field(default_factory=list)
    decline_reasons: list[str] = field(default_factory=list)
    results: list[ResultInstance] = field(default_factory=list)


def analyse_job(node: Node, runners: RunnerCache, spec: JobSpec, directory: Path) -> JobOutput:
    """Analyse each stack or photograph of a job, and write its results into `directory`.

    All that is declined shares one notice. Raises JobHeldError or InvalidBundleError.
    """
    output = JobOutput(decline_reasons=[spec.incomplete_reason] if spec.incomplete_reason else [])
    files: list[tuple[int, DicomFile]] = []
    try:
        sources = _read_job_sources(spec) if spec.paths else []
    except InputDeclinedError as error:
        sources = []
        output.decline_reasons.append(str(error))
    for number, source in enumerate(sources, 1):
        runner = runners[spec.analysis]
        output.cards = runner.cards
        try:
            analysis_output = runner.analyse(source, spec.options, directory, number)
        except InputDeclinedError as error:
            prefix = f"Number {number} of {len(sources)}: " if len(sources) > 1 else ""
            output.decline_reasons.append(f"{prefix}{error}")
        else:
            output.findings.append(_build_finding_row(source, analysis_output, number))
            files += [(number, file) for file in analysis_output.files]
    if reason := " ".join(output.decline_reasons):
        provenance = spec.options.build_provenance(spec.analysis, output.cards)
        notice = write_decline_notice(spec.identity_path, reason, provenance, directory)
        files += [(0, file) for file in notice]
    with ThreadPoolExecutor(8) as pool:  # concurrent syncs share the file system's commits
        rows = pool.map(partial(sync_and_build_result_row, node), *zip(*files, strict=True))
        output.results = list(rows)
    sync_path(directory)
    return output


def _read_job_sources(spec: JobSpec) -> list[Source]:
    sources = read_sources(spec.paths, get_analysis(spec.analysis).modality, spec.fallback_spacing)
    return correct_patient(sources, spec.identity_path) if spec.has_mixed_details else sources


def _find_predecessors(node: Node, job: Job) -> tuple[DicomFile, ...]:
    """Return the reports of the latest revision of `job` that a destination may have."""
    for revision in reversed(job.input.jobs):
        if revision.key != job.key:
            continue
        sent = {delivery.result for delivery in revision.deliveries if delivery.possibly_delivered}
        reports = (result for result in revision.results if result.role in _REPORT_OBJECTS)
        if files := tuple(build_dicom_file(node, report) for report in reports if report in sent):
            return files
    return ()


def _build_finding_row(source: Source, output: AnalysisOutput, number: int) -> FindingRow:
    notes = [Note("scale", source.scale_note), *output.notes]
    return FindingRow(
        number=number,
        notes=[note.text for note in notes],
        note_codes=[note.code for note in notes],
        sections=output.main_finding.get_section_profile(),
        measurements=[
            MeasurementRow(
                key=measurement.key,
                name=measurement.name,
                value=measurement.value,
                unit=measurement.unit,
                low=measurement.interval[0] if measurement.interval else None,
                high=measurement.interval[1] if measurement.interval else None,
                remark=measurement.remark,
                reported=measurement.reported,
            )
            for measurement in output.measurements
        ],
        classifications=[
            ClassificationRow(
                key=classification.key,
                name=classification.name,
                value=classification.value,
                reported=classification.reported,
            )
            for classification in output.classifications
        ],
        height_maps=[
            HeightMapRow(
                key=height_map.key,
                name=height_map.name,
                rows=height_map.depths_um.shape[0],
                columns=height_map.depths_um.shape[1],
                depths_um=height_map.depths_um.astype("<f4").tobytes(),
            )
            for height_map in output.height_maps
        ],
    )
