"""The template values of each stack or photograph on a job's page, for any analysis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from db.tables import FindingRow, HeightMapRow, Job, JobState, MeasurementRow
from dicom_node.io.dicom_file import ObjectType
from dicom_node.results.reader import StoredSegment, read_segments
from models.errors import InputDeclinedError
from models.images import Stack
from models.measurement import format_measurement
from models.modality import ImagingModality
from worker.admin.job_details import build_measurement
from worker.analyses.registry import ANALYSES
from worker.config.log_setup import describe_error
from worker.console.auth import RequestContext
from worker.console.charts import DepthProfileChart, build_depth_profile_chart
from worker.console.image_cache import IMAGES_REMOVED_MESSAGE
from worker.node import Node


@dataclass(frozen=True)
class HeightMapSummary:
    """The caption of a height map's heat map."""

    name: str
    range_um: tuple[float, float] | None
    """None if no cell was measured."""


@dataclass(frozen=True)
class FindingPanel:
    """One stack or photograph, with its reported results if it has a finding."""

    number: int
    section_count: int | None = None
    """None for a photograph, or if it is unknown."""
    results: Sequence[tuple[str, str, str]] = ()
    """The name, the value, and the interval or remark of each measurement and classification."""
    notes: Sequence[tuple[str | None, str]] = ()
    """The code, if one was stored, and the text of each."""
    height_maps: Sequence[HeightMapSummary] = ()
    depth_profile: DepthProfileChart | None = None
    segments: Sequence[StoredSegment] = ()
    has_finding: bool = False
    has_summary_image: bool = False


def build_panels(context: RequestContext, job: Job) -> tuple[list[FindingPanel], str]:
    """Return the job's panels, and why their images cannot be shown, or ""."""
    panels = [_build_panel(context.node, job, finding) for finding in job.findings]
    if job.input.removed_at:
        return panels, IMAGES_REMOVED_MESSAGE
    if not job.newest:
        return panels, "The images are shown with the newest revision, as they may have changed."
    if job.state == JobState.COLLECTING:
        return panels, "Images are still arriving."
    analysis = ANALYSES.get(job.kind or "")
    has_photographs = analysis and analysis.modality is ImagingModality.DERMOSCOPY
    if panels and (has_photographs or all(panel.section_count for panel in panels)):
        return panels, ""
    # Only the images have the section counts.
    try:
        images = context.console.image_cache.get_images(job)
    except (InputDeclinedError, OSError) as error:
        return panels, describe_error(error)
    section_counts = {
        number: len(image.sections) if isinstance(image, Stack) else None
        for number, image in enumerate(images, 1)
    }
    return [
        replace(panel, section_count=section_counts.get(panel.number))
        for panel in panels or map(FindingPanel, section_counts)
    ], ""


def find_result_path(node: Node, job: Job, number: int, object_type: ObjectType) -> Path | None:
    """Return the first file of this type for the finding `number`, or None if it was removed."""
    for result in job.results:
        if (result.number, result.role) == (number, object_type) and result.path:
            path = node.data_directory / result.path
            return path if path.is_file() else None
    return None


def decode_height_map(row: HeightMapRow) -> NDArray[np.float32]:
    """Return the depths in µm, of shape (rows, columns), with NaN where not measured."""
    return np.frombuffer(row.depths_um, "<f4").reshape(row.rows, row.columns)


def _build_panel(node: Node, job: Job, finding: FindingRow) -> FindingPanel:
    profile, analysis = finding.sections, ANALYSES.get(job.kind or "")
    seg_path = find_result_path(node, job, finding.number, ObjectType.SEG)
    return FindingPanel(
        finding.number,
        section_count=len(profile["depths_um"]) if profile else None,
        results=[
            *(_format_measurement_row(row) for row in finding.measurements if row.reported),
            *((row.name, row.value, "") for row in finding.classifications if row.reported),
        ],
        notes=list(zip_longest(finding.note_codes or (), finding.notes)),
        height_maps=[_summarise_height_map(row) for row in finding.height_maps],
        depth_profile=(
            build_depth_profile_chart(profile, analysis.results.segments)
            if profile and analysis
            else None
        ),
        segments=read_segments(seg_path) if seg_path else (),
        has_finding=True,
        has_summary_image=bool(find_result_path(node, job, finding.number, ObjectType.SUMMARY)),
    )


def _format_measurement_row(row: MeasurementRow) -> tuple[str, str, str]:
    measurement = build_measurement(row)
    value = format_measurement(replace(measurement, interval=None, remark=""))
    return row.name, value, format_measurement(measurement).removeprefix(value).lstrip(", ")


def _summarise_height_map(row: HeightMapRow) -> HeightMapSummary:
    depths_um = decode_height_map(row)
    measured = depths_um[~np.isnan(depths_um)]
    range_um = (float(measured.min()), float(measured.max())) if measured.size else None
    return HeightMapSummary(row.name, range_um)
