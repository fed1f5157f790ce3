"""Headers and routing, on good files and bad."""

import logging
import random
import subprocess
import sys
from dataclasses import astuple
from pathlib import Path

import pydicom
import pytest
from pydicom import uid

from dicom_node.errors import LimitExceededError, MissingUidError, UnreadableFileError
from dicom_node.io import part10
from dicom_node.io.dicom_file import RESULT_MARKER
from dicom_node.io.header import read_header
from dicom_node.io.pixel_decoding import compute_pixel_digest
from dicom_node.series.loader import read_sources
from dicom_node.series.modality_detection import detect_modality
from dicom_node.series.sources import FallbackSpacing, StackSource
from models.errors import DermnodeError
from models.modality import ImagingModality
from tests.dicom_node.variants import (
    COLOUR_MODELS,
    WITHOUT_PEERS,
    edit_attributes,
    make_skin_image,
    make_speckle,
    write_multi_frame_file,
    write_photograph_file,
    write_stack_files,
)
from tests.support.requirements import require_real_data

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")


@pytest.fixture
def section(tmp_path):
    return write_stack_files(tmp_path, make_speckle(3))[0]


def try_reading(path, modality):
    """Takes a file through every step of reading. Anything but our own errors escapes."""
    try:
        header = read_header(path)
        assert "\0" not in "".join(map(str, astuple(header))).encode().decode()
        assert detect_modality(header).reason
        compute_pixel_digest(path)
        for source in read_sources([path], modality, FallbackSpacing(2, 2)):
            if isinstance(source, StackSource):
                assert all(section.ndim == 2 for section in source.stack.sections)
            else:
                assert source.photograph.rgb.shape[2] == 3
    except DermnodeError as error:
        assert str(error).endswith(".")
        return type(error).__name__
    return "read"


def test_read_header_section_returns_attributes(section):
    header = read_header(section)
    assert (header.patient_id, header.patient_name, header.modality) == ("P-1", "Doe^Jane", "CFM")
    assert (header.frame_count, header.rows, header.columns, header.declared_count) == (
        1,
        33,
        47,
        3,
    )
    assert header.transfer_syntax == uid.ExplicitVRLittleEndian
    assert header.acquisition
    assert not header.is_own_result
    assert not header.phantom


def test_read_header_patient_details_change_on_correction_not_padding(section):
    details = read_header(section).patient_details
    assert (
        read_header(edit_attributes(section, PatientName="Doe^Jane^^^")).patient_details == details
    )
    assert (
        read_header(edit_attributes(section, PatientBirthDate="19700101")).patient_details
        != details
    )


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO_IR 100", "Müller^Zoë"),
        ("ISO_IR 144", "Иванова^Анна"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう"),
        ("GB18030", "Wang^XiaoDong=王^小东"),
        ("ISO_IR 192", "Nguyễn^Thị"),
    ],
)
def test_read_header_any_character_set_decodes_name(section, character_set, name):
    edit_attributes(section, SpecificCharacterSet=character_set, PatientName=name)
    assert read_header(section).patient_name == name
    (source,) = read_sources([section], ImagingModality.RCM, FallbackSpacing())
    assert source.headers[0].PatientName == name


def test_read_header_malformed_values_are_read_and_not_logged(section, caplog):
    content = edit_attributes(section, PatientBirthDate="19700101").read_bytes()
    section.write_bytes(content.replace(b"19700101", b"1.1.1970").replace(b"Doe^", b"D\0\xff^"))
    with caplog.at_level(logging.INFO):
        assert "1.1.1970" in read_header(section).patient_details
    assert "1970" not in caplog.text
    assert "Jane" not in caplog.text


@pytest.mark.parametrize("keyword", ["SOPInstanceUID", "StudyInstanceUID", "SeriesInstanceUID"])
def test_read_header_missing_uid_names_keyword(section, keyword):
    with pytest.raises(MissingUidError, match=keyword):
        read_header(edit_attributes(section, **{keyword: ...}))


@pytest.mark.parametrize("absent", [..., None], ids=["removed", "empty"])
def test_read_header_missing_patient_or_study_attribute_succeeds(tmp_path, absent):
    path = write_photograph_file(tmp_path, make_skin_image(8, 8))
    for element in pydicom.dcmread(path):
        if element.tag.group < 0x0028 and not element.keyword.endswith(("InstanceUID", "ClassUID")):
            assert (
                try_reading(
                    edit_attributes(path, **{element.keyword: absent}), ImagingModality.DERMOSCOPY
                )
                == "read"
            )


@pytest.mark.parametrize("syntax", ["explicit", "implicit", "deflated", "rle"])
def test_read_header_truncated_at_any_offset_raises(tmp_path, syntax):
    path = WITHOUT_PEERS[syntax](write_stack_files(tmp_path, make_speckle(1, shape=(8, 8)))[0])
    content = path.read_bytes()
    for length in [*range(0, len(content) - 20, 7), *range(len(content) - 20, len(content) - 1)]:
        path.write_bytes(content[:length])
        with pytest.raises((UnreadableFileError, MissingUidError)):
            read_header(path)


def test_read_header_truncated_and_resaved_raises(section):
    with pytest.raises(UnreadableFileError, match="truncated: 100 of 1,551 bytes"):
        read_header(edit_attributes(section, PixelData=bytes(100)))


def test_read_header_inflation_over_limit_raises(section, monkeypatch):
    monkeypatch.setattr(part10, "MAX_INFLATED_BYTES", 1000)
    with pytest.raises(LimitExceededError):
        read_header(WITHOUT_PEERS["deflated"](section))


def test_read_header_oversized_attribute_is_skipped(section):
    edit_attributes(section, EncapsulatedDocument=bytes(part10.MAX_ATTRIBUTE_BYTES + 2))
    assert "EncapsulatedDocument" not in part10.read_part10_file(section).dataset
    assert try_reading(section, ImagingModality.RCM) == "read"


def test_read_header_disk_error_raises_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        read_header(tmp_path / "gone.dcm")


@pytest.mark.parametrize("encoding", [*WITHOUT_PEERS, "jpeg", "palette"])
def test_read_header_random_corruption_succeeds_or_names_cause(tmp_path, encoding):
    if encoding in WITHOUT_PEERS:
        path = write_multi_frame_file(tmp_path, make_speckle(2, 4095, (32, 32)), 4095)
        modality, content = ImagingModality.RCM, WITHOUT_PEERS[encoding](path).read_bytes()
    else:
        path = write_photograph_file(tmp_path, make_skin_image(32, 32))
        modality, content = (
            ImagingModality.DERMOSCOPY,
            COLOUR_MODELS[encoding](path, make_skin_image(32, 32)).read_bytes(),
        )
    random_generator = random.Random(encoding)
    outcomes = set()
    for _ in range(40):
        damaged = bytearray(content)
        for _ in range(3):
            damaged[random_generator.randrange(132, min(len(content), 2500))] = (
                random_generator.randrange(256)
            )
        path.write_bytes(damaged)
        outcomes.add(try_reading(path, modality))
    assert len(outcomes) > 1


def test_read_header_pydicom_samples_succeed_or_name_cause():
    data = Path(pydicom.__file__).parent / "data"
    paths = [path for path in data.glob("*_files/**/*") if path.is_file()]
    outcomes = [try_reading(path, modality) for path in paths for modality in ImagingModality]
    assert outcomes.count("read") > 100
    assert {"InputDeclinedError", "UnreadableFileError", "MissingUidError"} < set(outcomes)


def test_read_header_real_files_unquotes_only_codes():
    for path in require_real_data("dicom").glob("*.dcm"):
        header = read_header(path)
        assert (header.sop_class_uid, header.modality) == (uid.VLPhotographicImageStorage, "XC")
        assert header.patient_id == f'"{path.stem}"'
        assert detect_modality(header).is_generic


CAPTURE = uid.SecondaryCaptureImageStorage


@pytest.mark.parametrize(
    ("attributes", "expected"),
    [
        ({}, ImagingModality.RCM),
        ({"SOPClassUID": uid.ConfocalMicroscopyTiledPyramidalImageStorage}, ImagingModality.RCM),
        ({"SOPClassUID": uid.DermoscopicPhotographyImageStorage}, ImagingModality.DERMOSCOPY),
        ({"SOPClassUID": CAPTURE}, ImagingModality.RCM),
        ({"SOPClassUID": CAPTURE, "Modality": "DMS"}, ImagingModality.DERMOSCOPY),
        ({"SOPClassUID": CAPTURE, "Modality": "OT"}, "generic"),
        ({"SOPClassUID": uid.VLMicroscopicImageStorage, "Modality": "GM"}, "generic"),
        ({"SOPClassUID": uid.CTImageStorage, "Modality": "CT"}, "CT Image Storage"),
        ({"SOPClassUID": "1.2.3.4", "Modality": "OT"}, "private"),
        ({"TissueLocation": "EXVIVO"}, "ex vivo"),
        ({"ConfocalMode": "FLUORESCENCE"}, "fluorescence"),
        ({"ManufacturerModelName": RESULT_MARKER.upper()}, "result of dermnode"),
    ],
)
def test_detect_modality_class_and_attributes_give_expected_result(section, attributes, expected):
    actual = detect_modality(read_header(edit_attributes(section, **attributes)))
    assert actual.modality == (expected if isinstance(expected, ImagingModality) else None)
    assert actual.is_generic == (expected == "generic")
    assert actual.modality or actual.is_generic or expected in actual.reason


def test_scp_import_loads_no_heavy_library():
    script = "import sys, dicom_node.series.modality_detection; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cv2", "highdicom", "imagecodecs", "scipy"} & set(modules)
