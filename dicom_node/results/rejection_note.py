"""The rejection note that withdraws sent results (IHE Imaging Object Change Management)."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import highdicom as hd
from pydicom import Dataset, uid

from dicom_node.errors import UnreadableFileError
from dicom_node.io.dicom_file import DicomFile, ObjectType
from dicom_node.io.element_encoding import encode_elements
from dicom_node.io.part10 import read_part10_file
from dicom_node.results import codes
from dicom_node.results.instance_writer import InstanceWriter, ResultSeries
from dicom_node.results.prototypes import (
    PLACEHOLDER_ARGUMENTS,
    create_placeholder_image,
    encode_prototype,
)
from dicom_node.results.provenance import Provenance
from dicom_node.results.references import InstanceReference, encode_study_reference
from models.errors import DermnodeError


@dataclass(frozen=True)
class StudyIdentity:
    """The patient and study of results whose files retention may have removed."""

    patient_id: str
    issuer: str
    patient_name: str
    study_uid: str
    accession: str

    def build_header(self) -> Dataset:
        """Return these values as a UTF-8 dataset."""
        header = Dataset()
        header.SpecificCharacterSet = "ISO_IR 192"
        header.PatientID, header.IssuerOfPatientID = self.patient_id, self.issuer
        header.PatientName = self.patient_name
        header.StudyInstanceUID, header.AccessionNumber = self.study_uid, self.accession
        return header


def write_rejection_note(
    files: Sequence[DicomFile],
    study: StudyIdentity,
    directory: Path,
    *,
    identity_path: Path | None = None,
    replaced: bool = False,
    research: bool = False,
) -> DicomFile:
    """Write a note for the results among `files`, of one study. Originals are never rejected.

    The reason is patient safety, since an archive may go on showing what is rejected for quality.
    The patient's details come from the instance at `identity_path` (default: the first result), or
    from `study` if that cannot be read. `replaced` says that a revision, not a user, is the cause.
    """
    results = [
        file
        for file in files
        if file.object_type not in (ObjectType.ORIGINAL, ObjectType.REJECTION)
    ]
    if not results:
        raise DermnodeError("There are no results to withdraw.")
    targets = [InstanceReference.from_file(file) for file in results]
    try:
        header = read_part10_file(identity_path or results[0].path).dataset
    except FileNotFoundError, UnreadableFileError:
        header = study.build_header()
    writer = InstanceWriter(header, Provenance((), research=research), directory, 1, targets)
    evidence = [_create_placeholder(target) for target in targets]
    cause = "replaced" if replaced else "withdrawn"
    content = hd.ko.KeyObjectSelection(
        codes.REJECTED_FOR_PATIENT_SAFETY,
        evidence,
        description=f"These automated results have been {cause}.",
    )
    document = hd.ko.KeyObjectSelectionDocument(evidence, content, **PLACEHOLDER_ARGUMENTS)
    for item in document.ContentSequence:
        if "ReferencedSOPSequence" in item:
            del item.ConceptNameCodeSequence  # highdicom adds it; TID 2010 forbids it
    note = encode_prototype(document)
    note |= encode_elements(
        CurrentRequestedProcedureEvidenceSequence=encode_study_reference(targets, writer)
    )
    series = ResultSeries(ObjectType.REJECTION, f"Results {cause}")
    return writer.write_instance(series, uid.KeyObjectSelectionDocumentStorage, note)


def _create_placeholder(target: InstanceReference) -> Dataset:
    dataset = create_placeholder_image()
    dataset.SOPClassUID, dataset.SOPInstanceUID = target.sop_class_uid, target.sop_uid
    if target.sop_class_uid == uid.ComprehensiveSRStorage:
        del dataset.Rows  # by which highdicom knows an image
    return dataset
