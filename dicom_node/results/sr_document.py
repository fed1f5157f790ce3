"""What measurement reports and notices share: the Comprehensive SR around their content."""

from collections.abc import Iterable
from functools import cache

import highdicom as hd
from pydicom import Dataset, uid
from pydicom.sr.coding import Code

from dicom_node.io.dicom_file import DicomFile
from dicom_node.io.element_encoding import EncodedDataset, encode_elements
from dicom_node.results import codes
from dicom_node.results.copied_attributes import copy_attributes
from dicom_node.results.instance_writer import InstanceWriter, ResultSeries, convert_to_ascii
from dicom_node.results.prototypes import (
    PLACEHOLDER_ARGUMENTS,
    create_placeholder_image,
    encode_prototype,
)
from dicom_node.results.references import InstanceReference, encode_study_reference

CONTAINS = hd.sr.RelationshipTypeValues.CONTAINS

_REQUEST_TYPE_2 = (
    "ReferencedStudySequence",
    "AccessionNumber",
    "PlacerOrderNumberImagingServiceRequest",
    "FillerOrderNumberImagingServiceRequest",
    "RequestedProcedureID",
    "RequestedProcedureDescription",
    "RequestedProcedureCodeSequence",
)


def build_text_container(
    name: Code, lines: Iterable[tuple[Code, str]]
) -> hd.sr.ContainerContentItem:
    """Return a container with a TEXT item for each non-empty line."""
    container = hd.sr.ContainerContentItem(name)
    container.ContentSequence = hd.sr.ContentSequence(
        [
            hd.sr.TextContentItem(concept, convert_to_ascii(line), CONTAINS)
            for concept, line in lines
            if line
        ]
    )
    return container


def write_document(
    root: Dataset,
    evidence: Iterable[InstanceReference],
    writer: InstanceWriter,
    series: ResultSeries,
) -> DicomFile:
    """Write an SR with the content tree `root`, listing `evidence` as its referenced instances."""
    references = encode_elements(
        CurrentRequestedProcedureEvidenceSequence=encode_study_reference(evidence, writer),
        PredecessorDocumentsSequence=_encode_predecessors(writer, series),
        ReferencedRequestSequence=_encode_requests(writer) or None,
    )
    attributes = build_document_prototype() | references | writer.encode_dataset(root)
    return writer.write_instance(series, uid.ComprehensiveSRStorage, attributes)


@cache
def build_document_prototype() -> EncodedDataset:
    """Return an empty Comprehensive SR that is complete, preliminary and unverified."""
    root = build_text_container(codes.COMMENT, [])
    document = hd.sr.ComprehensiveSR(
        evidence=[create_placeholder_image()],
        content=root,
        record_evidence=False,
        is_complete=True,
        **PLACEHOLDER_ARGUMENTS,
    )
    return encode_prototype(document)


def _encode_predecessors(
    writer: InstanceWriter, series: ResultSeries
) -> list[EncodedDataset] | None:
    """The earlier documents, except those that went only to other destinations than this one."""
    documents = [
        InstanceReference.from_file(file)
        for file in writer.provenance.predecessors
        if file.sop_class_uid == uid.ComprehensiveSRStorage
        and len({file.reference_target, series.references} - {None}) < 2
    ]
    return encode_study_reference(documents, writer) if documents else None


def _encode_requests(writer: InstanceWriter) -> list[EncodedDataset]:
    """The orders that an image lists as Request Attributes, as a document lists them."""
    orders = copy_attributes(writer.header, ["RequestAttributesSequence"]).get(
        "RequestAttributesSequence"
    )
    if not orders:
        return []
    empty = encode_elements(**dict.fromkeys(_REQUEST_TYPE_2, ()))
    study = writer.copy_attributes("StudyInstanceUID", "AccessionNumber")
    return [
        empty
        | study
        | {tag: value for tag, value in writer.encode_dataset(order).items() if tag in empty}
        for order in orders
    ]
