"""Writes the result objects for one stack or photograph."""

import zlib
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
from highdicom._standard_utils import get_module_attribute_map
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset, uid

from dicom_node.io.attributes import get_code_string, get_positive_int
from dicom_node.io.dicom_file import DicomFile, ObjectType, ReferenceTarget
from dicom_node.io.transfer_syntaxes import PROGRESSIVE_JPEG_SYNTAXES
from dicom_node.results.copied_attributes import copy_attributes
from dicom_node.results.description import DescribedFinding, ResultDescription
from dicom_node.results.display_copy import get_result_modality, is_viewable, write_display_copy
from dicom_node.results.instance_writer import InstanceWriter, ResultSeries
from dicom_node.results.measurement_report import write_report
from dicom_node.results.patient_correction import read_corrected_header
from dicom_node.results.provenance import Provenance
from dicom_node.results.referenced_images import ReferencedImages
from dicom_node.results.references import InstanceReference
from dicom_node.results.secondary_capture import write_captioned_image
from dicom_node.results.segmentation import (
    build_segmentation_prototype,
    list_segments,
    write_segmentation,
)
from dicom_node.results.sr_document import build_document_prototype
from dicom_node.series.sources import PhotographSource, Source
from models.bundle import ModelCard
from models.findings import Finding

_LOSSY_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, *PROGRESSIVE_JPEG_SYNTAXES)


def warm_up_writers(analyses: Sequence[tuple[ResultDescription, ModelCard]]) -> None:
    """Build the cached prototypes, then free the 70 MB of tables that highdicom loads for them."""
    build_segmentation_prototype(list_segments(analyses))
    build_document_prototype()
    Image.preinit()
    get_module_attribute_map.cache_clear()


def get_first_header(source: Source) -> Dataset:
    """Return the header of a photograph, or of a stack's first section."""
    return source.header if isinstance(source, PhotographSource) else source.headers[0]


def write_results(
    source: Source,
    findings: Sequence[DescribedFinding],
    image: NDArray[np.uint8],
    provenance: Provenance,
    directory: Path,
    *,
    object_types: Collection[ObjectType],
    references: Collection[ReferenceTarget],
    number: int = 1,
) -> list[DicomFile]:
    """Write the object types in `object_types`, and return the unsynced files in sending order.

    `number` counts the sources of a series from 1. A SEG and an SR are written for each of
    `references`, unless both give the same images. A display copy is written whenever they
    reference it, even if `object_types` omits it.
    """
    header = get_first_header(source)
    original = source.original
    title = findings[0].description.title
    instances = _list_instances(source)
    content = (
        instances,
        [_summarise_content(item.finding) for item in findings],
        source.scale_note,
    )
    identity_header = (
        read_corrected_header(header, source.corrected_by) if source.corrected_by else header
    )
    writer = InstanceWriter(identity_header, provenance, directory, number, content)
    originals = _describe_originals(source, header, instances if original else (), writer)

    files: list[DicomFile] = []
    referenced_by_target: dict[ReferenceTarget | None, ReferencedImages] = {}
    has_overlays = ObjectType.SEG in object_types or ObjectType.SR in object_types
    if original and is_viewable(source, original, originals):
        referenced_by_target[None] = originals
    else:
        references_copy = original is None or ReferenceTarget.VIEWABLE in references
        if ObjectType.COPY in object_types or (has_overlays and references_copy):
            files, copy = write_display_copy(source, original, originals, writer)
            if references_copy:
                referenced_by_target[ReferenceTarget.VIEWABLE if original else None] = copy
        if ReferenceTarget.ORIGINALS in references and original:
            referenced_by_target[ReferenceTarget.ORIGINALS] = originals

    if ObjectType.SEG in object_types:
        for target, referenced in referenced_by_target.items():
            series = _describe_overlay_series(ObjectType.SEG, f"{title} segmentation", target)
            files.append(write_segmentation(findings, referenced, writer, series))
    if ObjectType.SR in object_types:
        for target, referenced in referenced_by_target.items():
            series = _describe_overlay_series(ObjectType.SR, f"{title} report", target)
            files.append(
                write_report(findings, source.scale_note, referenced, originals, writer, series)
            )
    if ObjectType.SUMMARY in object_types:
        series = ResultSeries(ObjectType.SUMMARY, f"{title} summary")
        files.append(
            write_captioned_image(
                writer, series, image, originals.images, get_result_modality(source)
            )
        )
    return files


def _summarise_content(finding: Finding) -> object:
    """Return what the result UIDs depend on."""
    checksum = zlib.crc32(np.ascontiguousarray(finding.labels).data)
    return checksum, finding.measurements, finding.classifications, finding.notes


def _describe_overlay_series(
    object_type: ObjectType, title: str, target: ReferenceTarget | None
) -> ResultSeries:
    if target is ReferenceTarget.ORIGINALS:
        return ResultSeries(object_type, f"{title} on originals", is_second=True, references=target)
    return ResultSeries(object_type, title, references=target)


def _list_instances(source: Source) -> tuple[InstanceReference, ...]:
    if isinstance(source, PhotographSource):
        return (InstanceReference.from_header(source.header),)
    return tuple(
        map(InstanceReference.from_header, source.headers, source.frame_indices, strict=False)
    )


def _describe_originals(
    source: Source, header: Dataset, images: tuple[InstanceReference, ...], writer: InstanceWriter
) -> ReferencedImages:
    lossy = get_code_string(header, "LossyImageCompression") == "01" or (
        get_code_string(header.file_meta, "TransferSyntaxUID") in _LOSSY_SYNTAXES
    )
    if isinstance(source, PhotographSource):
        pixel_um = source.photograph.pixel_um
        spacing_um = (pixel_um, pixel_um) if pixel_um else None
        return ReferencedImages(images, source.photograph.source_shape, spacing_um, lossy=lossy)
    stack = source.stack
    frame_of_reference = copy_attributes(header, ["FrameOfReferenceUID"]).get(
        "FrameOfReferenceUID", writer.derive_uid("frame of reference")
    )
    return ReferencedImages(
        images,
        (get_positive_int(header, "Rows"), get_positive_int(header, "Columns")),
        (stack.pixel_um, stack.pixel_um),
        stack.depths_um,
        frame_of_reference if len(stack.depths_um) > 1 else None,
        lossy,
    )
