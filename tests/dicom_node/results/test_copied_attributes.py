from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import pytest
from pydicom import Dataset, dcmread, dcmwrite, uid

from dicom_node.errors import MissingUidError, UnreadableFileError
from dicom_node.io.dicom_file import ObjectType
from dicom_node.io.header import read_header
from dicom_node.results.copied_attributes import TYPE_2_KEYWORDS
from dicom_node.results.decline_notice import write_decline_notice
from dicom_node.results.patient_correction import correct_patient
from dicom_node.results.rejection_note import write_rejection_note
from dicom_node.series.loader import read_sources
from dicom_node.series.sources import FallbackSpacing
from models.modality import ImagingModality
from tests.dicom_node.results import readback
from tests.dicom_node.results.cases import (
    IDENTITY,
    PROVENANCE,
    STUDY,
    edit_case,
    load_photograph_case,
    make_photograph_case,
)
from tests.support.requirements import require_real_data

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pydicom")  # about the test's originals

FILED_BY = ("PatientID", "IssuerOfPatientID", "PatientName", "StudyInstanceUID", "AccessionNumber")
JAPANESE = "Yamada^Tarou=山田^太郎"
NAMES = [
    ("ISO_IR 100", "Müller^Zoë", "latin_1"),
    ("ISO_IR 144", "Иванов^Иван", "iso8859_5"),
    ("ISO_IR 192", "Nguyễn^Thị=阮^氏", "utf_8"),
    ("GB18030", "Wang^XiaoDong=王^小东", "gb18030"),
    (["", "ISO 2022 IR 87"], JAPANESE, "iso2022_jp"),
    (None, "Müller^Zoë", "latin_1"),
    ("ISO IR 144", "Иванов^Иван", "iso8859_5"),
]


def write_all_results(case, directory):
    files = case.write(directory / "out")
    files += write_decline_notice(case.source.path, "Too blurred.", PROVENANCE, directory / "out")
    return [*files, write_rejection_note(files, STUDY, directory / "out")]


def get_raw_bytes(path):
    dataset = dcmread(path, stop_before_pixels=True)
    values = (dataset.get_item(key).value if key in dataset else None for key in FILED_BY)
    return [(value or b"").rstrip(b" \0") for value in values]


def make_named_case(directory, character_set, name, codec):
    written = name.encode(codec)
    return edit_case(
        make_photograph_case(directory),
        SpecificCharacterSet=character_set,
        PatientName=written,
        IssuerOfPatientID=written,
        TrackingID=written,
    )


@pytest.mark.parametrize(("character_set", "name", "codec"), NAMES)
def test_copy_identity_names_are_intact_in_all_results(tmp_path, character_set, name, codec):
    case = make_named_case(tmp_path, character_set, name, codec)
    files = write_all_results(case, tmp_path)
    for file in files:
        assert get_raw_bytes(file.path) == get_raw_bytes(case.source.path)
        assert dcmread(file.path).PatientName == name
    assert (
        readback.filter_by_object_type(files, ObjectType.SEG)[0].SegmentSequence[0].TrackingID
        == name
    )
    assert ("112039", name) in readback.read_text_items(
        readback.filter_by_object_type(files, ObjectType.SR)[0]
    )


@pytest.mark.parametrize(("character_set", "name", "codec"), NAMES)
def test_copy_identity_any_character_set_is_valid(tmp_path, character_set, name, codec):
    assert not readback.find_validation_errors(
        write_all_results(make_named_case(tmp_path, character_set, name, codec), tmp_path)
    )


@pytest.mark.parametrize(
    "attributes",
    [
        {"PatientName": b"Not\xff^UTF-8"},
        {"PatientID": b"a\\b", "AccessionNumber": b"much longer than sixteen"},
        {"PatientName": b"One^Two^^^", "PatientID": b" 007"},
    ],
)
def test_copy_identity_malformed_identifiers_are_verbatim(tmp_path, attributes):
    case = edit_case(make_photograph_case(tmp_path), **attributes)
    for file in write_all_results(case, tmp_path):
        assert get_raw_bytes(file.path) == get_raw_bytes(case.source.path)


@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian])
def test_copy_identity_any_transfer_syntax_gives_same_values(tmp_path, syntax):
    case = make_photograph_case(tmp_path)
    before, dataset = get_raw_bytes(case.source.path), dcmread(case.source.path)
    dataset.decode()
    dataset.file_meta.TransferSyntaxUID = syntax
    encoding = {"implicit_vr": syntax.is_implicit_VR, "little_endian": syntax.is_little_endian}
    dcmwrite(case.source.path, dataset, force_encoding=True, **encoding)
    assert all(get_raw_bytes(file.path) == before for file in write_all_results(case, tmp_path))


@pytest.mark.parametrize(
    "keyword", [*TYPE_2_KEYWORDS, "SeriesNumber", "Manufacturer", "TrackingID"]
)
def test_copy_identity_missing_attribute_gives_valid_results(tmp_path, keyword):
    case = edit_case(make_photograph_case(tmp_path), **{keyword: None})
    assert not readback.find_validation_errors(write_all_results(case, tmp_path))


MALFORMED = [
    ("PatientSex", b"U", ""),
    ("PatientSex", b"female", "F"),
    ("PatientBirthDate", b"00000000", ""),
    ("PatientBirthDate", b"1970-2-3", "19700203"),
    ("PatientBirthDate", b"03.02.1970", ""),
    ("StudyDate", b"2024.05.06", "20240506"),
    ("StudyDate", b"20240231", ""),
    ("StudyTime", b"14:56:31", "145631"),
    ("StudyTime", b"noon", ""),
    ("StudyID", b"much longer than sixteen", ""),
    ("PatientAge", b"40", None),
    ("StudyDescription", b"two\nlines", None),
    ("QualityControlSubject", b'"YES"', "YES"),
    ("PatientIdentityRemoved", b"YES", None),
    ("TrackingUID", b"lesion 2", None),
    ("IssuerOfAccessionNumberSequence", b"garbage!", None),
]


@pytest.mark.parametrize(("keyword", "value", "expected"), MALFORMED)
def test_copy_identity_malformed_attribute_is_repaired_or_omitted(
    tmp_path, keyword, value, expected
):
    case = edit_case(make_photograph_case(tmp_path), **{keyword: value})
    for file in case.write(tmp_path / "out"):
        assert dcmread(file.path).get(keyword) == expected


def test_copy_identity_malformed_attributes_give_valid_results(tmp_path):
    case = edit_case(make_photograph_case(tmp_path), **{key: value for key, value, _ in MALFORMED})
    assert not readback.find_validation_errors(write_all_results(case, tmp_path))


def test_copy_identity_phantom_order_laterality_and_lesion_are_copied(tmp_path):
    order, issuer = Dataset(), Dataset()
    order.RequestedProcedureID, order.ScheduledProcedureStepID = "RP-1", "SPS-1"
    order.RequestedProcedureDescription = "Dermatoskopie, Rücken"
    issuer.LocalNamespaceEntityID = "RIS"
    case = edit_case(
        make_photograph_case(tmp_path, identity=replace(IDENTITY, phantom=True)),
        RequestAttributesSequence=[order],
        IssuerOfAccessionNumberSequence=[issuer],
        BodyPartExamined="ARM",
        Laterality="L",
    )
    files = write_all_results(case, tmp_path)
    for result in (dcmread(file.path) for file in files):
        assert result.QualityControlSubject == "YES"
        assert result.IssuerOfAccessionNumberSequence == [issuer]
        assert (result.TrackingID, result.TrackingUID) == ("L2", case.source.header.TrackingUID)
    copy, seg, report = (dcmread(file.path) for file in files[:3])
    assert copy.RequestAttributesSequence == seg.RequestAttributesSequence == [order]
    assert (copy.BodyPartExamined, copy.ImageLaterality) == ("ARM", "L")
    (request,) = report.ReferencedRequestSequence
    assert (request.AccessionNumber, request.RequestedProcedureID) == ("A-99", "RP-1")
    assert request.RequestedProcedureDescription == "Dermatoskopie, Rücken"
    assert not readback.find_validation_errors(files)


def test_copy_identity_real_quoted_values_are_verbatim(tmp_path):
    for path in sorted(require_real_data("dicom").glob("*.dcm")):
        (source,) = read_sources([path], ImagingModality.DERMOSCOPY, FallbackSpacing())
        shape_only = np.broadcast_to(np.uint8(0), (*source.photograph.source_shape, 3))
        files = replace(load_photograph_case(path, shape_only), source=source).write(
            tmp_path / path.stem
        )
        assert read_header(path).patient_id.startswith('"')
        assert all(get_raw_bytes(file.path) == get_raw_bytes(path) for file in files)
        assert files[0].path.stat().st_size < path.stat().st_size + 2000
        (original,) = dcmread(files[0].path).SourceImageSequence
        assert original.ReferencedSOPClassUID == uid.VLPhotographicImageStorage
        assert not readback.find_validation_errors(files)


@pytest.mark.parametrize(("character_set", "name", "codec"), NAMES[1:5])
def test_correct_patient_other_image_gets_corrected_details(tmp_path, character_set, name, codec):
    case = make_photograph_case(tmp_path)
    (source,) = correct_patient(
        [case.source], make_named_case(tmp_path, character_set, name, codec).source.path
    )
    files = replace(case, source=source).write(tmp_path / "out")
    for result in (dcmread(file.path) for file in files):
        assert (result.PatientName, result.TrackingID) == (name, IDENTITY.lesion)
    (copy,) = readback.filter_by_object_type(files, ObjectType.COPY)
    assert copy.SourceImageSequence[0].ReferencedSOPInstanceUID == case.source.header.SOPInstanceUID


def test_write_decline_notice_pydicom_samples_stay_in_their_study(tmp_path):
    def get_identity(header):
        return header.patient_id, header.patient_name, header.study_uid, header.accession

    accepted = 0
    for path in (Path(pydicom.__file__).parent / "data").glob("*_files/*.dcm"):
        try:
            original = read_header(path)
        except MissingUidError, UnreadableFileError:
            continue
        accepted += 1
        for file in write_decline_notice(path, "Not skin.", PROVENANCE, tmp_path):
            assert get_identity(read_header(file.path)) == get_identity(original), path.name
    assert accepted > 70
