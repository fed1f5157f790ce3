from dataclasses import astuple, replace

import pytest
from pydicom import dcmread

from dicom_node.io.dicom_file import ObjectType
from dicom_node.results.rejection_note import write_rejection_note
from models.errors import DermnodeError
from tests.dicom_node.results.cases import STUDY, make_stack_case


def test_write_rejection_note_lists_results_and_no_original(tmp_path):
    files = make_stack_case(tmp_path).write(tmp_path / "out")
    original = replace(files[0], object_type=ObjectType.ORIGINAL, sop_uid="1.2.3")
    note = dcmread(write_rejection_note([original, *files], STUDY, tmp_path / "out").path)
    assert note.ConceptNameCodeSequence[0].CodeValue == "113037"
    listed = [
        (item.ValueType, item.ReferencedSOPSequence[0].ReferencedSOPInstanceUID)
        for item in note.ContentSequence[1:]
    ]
    assert listed == [
        ("COMPOSITE" if f.object_type is ObjectType.SR else "IMAGE", f.sop_uid) for f in files
    ]
    (study,) = note.CurrentRequestedProcedureEvidenceSequence
    assert (
        study.StudyInstanceUID == note.StudyInstanceUID == dcmread(files[0].path).StudyInstanceUID
    )
    assert [
        (series.SeriesInstanceUID, instance.ReferencedSOPInstanceUID)
        for series in study.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    ] == [(file.series_uid, file.sop_uid) for file in files]

    with pytest.raises(DermnodeError, match="no results"):
        write_rejection_note([original], STUDY, tmp_path / "out")


def test_write_rejection_note_deleted_files_uses_study_identity(tmp_path):
    files = make_stack_case(tmp_path).write(tmp_path / "out")
    for file in files:
        file.path.unlink()
    note = dcmread(write_rejection_note(files, STUDY, tmp_path / "out").path)
    keywords = ("PatientID", "IssuerOfPatientID", "PatientName", "StudyInstanceUID")
    assert (*map(note.get, keywords), note.AccessionNumber) == astuple(STUDY)
    assert len(note.ContentSequence) == 1 + len(files)
