"""The Measurement Report (TID 1500): a planar group (TID 1410) for each section with numbers.

Viewers go blank on a group without coordinates, and print its numbers beside its region. So each
group has a small tag at the left edge, which marks the image and is not what was measured. A
measurement with a line has a group of its own, whose region is that line.
"""

from collections.abc import Iterator, Sequence

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.sr.coding import Code

from dicom_node.io.dicom_file import DicomFile
from dicom_node.io.uids import derive_uid
from dicom_node.results import codes
from dicom_node.results.description import DescribedFinding
from dicom_node.results.instance_writer import (
    MANUFACTURER,
    InstanceWriter,
    ResultSeries,
    convert_to_ascii,
)
from dicom_node.results.provenance import build_caption
from dicom_node.results.referenced_images import ReferencedImages
from dicom_node.results.references import InstanceReference
from dicom_node.results.sr_document import CONTAINS, build_text_container, write_document
from models.bundle import ModelCard
from models.measurement import Measurement

_MARKER_POINTS = ((0, 0), (1, 0), (1.5, 0.5), (1, 1), (0, 1), (0, 0))
"""Five corners: OHIF offers to load four as a rectangle of its own, and then loses the numbers."""


class _Region(hd.sr.ImageRegion):
    """Without its parent's check of options that we do not use, which loads 70 MB of tables."""

    def __init__(self, points: NDArray[np.float64], image: InstanceReference) -> None:
        hd.sr.ScoordContentItem.__init__(
            self,
            codes.IMAGE_REGION,
            hd.sr.GraphicTypeValues.POLYLINE,
            points,
            relationship_type=CONTAINS,
        )
        frames = [image.frame_number] if image.frame_number else None
        source = hd.sr.SourceImageForRegion(image.sop_class_uid, image.sop_uid, frames)
        self.ContentSequence = [source]


def write_report(
    findings: Sequence[DescribedFinding],
    scale_note: str,
    referenced: ReferencedImages,
    originals: ReferencedImages,
    writer: InstanceWriter,
    series: ResultSeries,
) -> DicomFile:
    """Write one report with the measurements, classifications and notes of all `findings`.

    Viewers merge groups with one Tracking UID and show five of their numbers. So only the last
    finding, on which the others depend, takes the lesion's UID, and each has its own marker.
    """
    (root,) = hd.sr.MeasurementReport(
        observation_context=_build_observation_context(findings[0].card),
        procedure_reported=codes.IMAGING_PROCEDURE,
        imaging_measurements=[
            group
            for index, item in enumerate(findings)
            for group in _build_groups(
                item,
                referenced,
                originals.shape,
                writer,
                marker_y=(index + 1) / (len(findings) + 1),
                is_base_finding=index == len(findings) - 1,
            )
        ],
    )
    lines = [
        *(
            (codes.encode_concept(measurement), measurement.remark)
            for item in findings
            for measurement in item.finding.measurements
            if measurement.reported
        ),
        (codes.SCALE, scale_note),
        *((codes.NOTE, note.text) for item in findings for note in item.finding.notes),
        *((codes.COMMENT, line) for line in build_caption(writer.provenance)),
    ]
    evaluations = build_text_container(codes.QUALITATIVE_EVALUATIONS, lines)
    evaluations.ContentSequence.extend(
        hd.sr.CodeContentItem(*codes.encode_classification(classification), CONTAINS)
        for item in findings
        for classification in item.finding.classifications
        if classification.reported
    )
    evaluations.RelationshipType = CONTAINS.value
    root.ContentSequence.append(evaluations)
    return write_document(root, [*referenced.images, *originals.images], writer, series)


def _build_groups(
    described: DescribedFinding,
    referenced: ReferencedImages,
    source_shape: tuple[int, int],
    writer: InstanceWriter,
    *,
    marker_y: float,
    is_base_finding: bool,
) -> Iterator[hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations]:
    """Yield a group for each image with values, then one for each measurement with a line.

    `marker_y` is the marker's position as a fraction of the image's height.
    """
    reported = [
        item for item in described.finding.measurements if item.reported and item.value is not None
    ]
    by_section: dict[int, list[Measurement]] = {}
    for measurement in reported:
        if measurement.line is None:
            by_section.setdefault(measurement.section, []).append(measurement)
    # A finding without such values keeps an empty group, which tracks its lesion.
    for section, measurements in sorted(by_section.items()) or [(0, [])]:
        # Viewers merge groups that track the same thing, so those of a stack differ in name.
        is_only_group = len(referenced.depths_um) == 1 or not measurements
        name = described.description.finding_type.meaning if is_only_group else measurements[0].name
        marker_points = _compute_marker_points(*referenced.shape, marker_y)
        region = _Region(marker_points, referenced.images[section])
        observation_uid = writer.derive_uid("observation", described.card.kind, section)
        yield _build_group(
            described,
            measurements,
            region,
            writer.get_tracking_ids(name, is_whole_lesion=is_only_group and is_base_finding),
            observation_uid,
        )
    xy_scale = np.divide(referenced.shape, source_shape)[::-1]
    for measurement in reported:
        if measurement.line is not None:
            points = np.array(measurement.line) * xy_scale
            region = _Region(points, referenced.images[measurement.section])
            tracking = writer.get_tracking_ids(measurement.name, is_whole_lesion=False)
            observation_uid = writer.derive_uid("observation", described.card.kind, measurement.key)
            yield _build_group(described, [measurement], region, tracking, observation_uid)


def _build_observation_context(card: ModelCard) -> hd.sr.ObservationContext:
    device = hd.sr.DeviceObserverIdentifyingAttributes(
        uid=derive_uid(card.sha256),
        name=convert_to_ascii(card.label),
        manufacturer_name=MANUFACTURER,
    )
    return hd.sr.ObservationContext(
        observer_device_context=hd.sr.ObserverContext(
            hd.sr.CodedConcept.from_code(codes.DEVICE), device
        )
    )


def _build_group(
    described: DescribedFinding,
    measurements: Sequence[Measurement],
    region: _Region,
    tracking: tuple[str, str],
    observation_uid: str,
) -> hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations:
    subject, card = Code(*described.description.finding_type), described.card
    tracking_id, tracking_uid = tracking
    group = hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
        tracking_identifier=hd.sr.TrackingIdentifier(tracking_uid, tracking_id),
        referenced_region=region,
        finding_type=subject,
        algorithm_id=hd.sr.AlgorithmIdentification(
            convert_to_ascii(card.name), convert_to_ascii(card.version)
        ),
    )
    group[0].ObservationUID = observation_uid
    # Bounds go beside their values, not below, where viewers show nothing; and after all of them,
    # since OHIF shows a group's first five numbers.
    bounds = [
        bound for measurement in measurements for bound in codes.build_interval_bounds(measurement)
    ]
    group[0].ContentSequence.extend(_build_numeric_items([*measurements, *bounds]))
    return group


def _compute_marker_points(rows: int, columns: int, marker_y: float) -> NDArray[np.float64]:
    """Return the corners of a marker at the left edge, clear of the viewer's corner labels."""
    side = min(rows, columns) / 32
    return np.array([(side * (1 + x), rows * marker_y + side * y) for x, y in _MARKER_POINTS])


def _build_numeric_items(measurements: Sequence[Measurement]) -> list[Dataset]:
    return [
        hd.sr.NumContentItem(
            codes.encode_concept(measurement),
            float(measurement.value),
            codes.encode_unit(measurement),
            relationship_type=CONTAINS,
        )
        for measurement in measurements
        if measurement.value is not None
    ]
