"""The attributes needed to check, index and route a file. No pixels are decoded."""

from dataclasses import dataclass, field
from pathlib import Path

from pydicom import Dataset, uid

from dicom_node.errors import MissingUidError, UnreadableFileError
from dicom_node.io.attributes import get_code_string, get_positive_int, get_text
from dicom_node.io.clinical_context import ClinicalContext, read_clinical_context
from dicom_node.io.dicom_file import RESULT_MARKER, DicomFile, ObjectType
from dicom_node.io.part10 import Part10File, read_part10_file

_REQUIRED_UIDS = ("SOPInstanceUID", "SOPClassUID", "StudyInstanceUID", "SeriesInstanceUID")
_IMAGE_CLASSES = (uid.ConfocalMicroscopyImageStorage, uid.DermoscopicPhotographyImageStorage)


@dataclass(frozen=True)
class Header:
    """Text is "" where missing. Patient and order identifiers are verbatim, quotes and all."""

    sop_uid: str
    sop_class_uid: str
    transfer_syntax: str
    study_uid: str
    series_uid: str
    patient_id: str
    issuer: str
    patient_name: str
    patient_details: str
    """Name, birth date and sex in one string, which differs once one of them is corrected."""
    accession: str
    modality: str
    manufacturer: str
    model_name: str
    series_description: str
    frame_count: int
    """0, like rows and columns, where there is no image."""
    rows: int
    columns: int
    declared_count: int | None
    """Images in Acquisition."""
    acquisition: str
    """Distinguishes the stacks of one series."""
    phantom: bool
    is_own_result: bool
    """Whether this is one of dermnode's own results."""
    confocal_mode: str = ""
    tissue_location: str = ""
    context: ClinicalContext = field(default_factory=ClinicalContext)


def read_header(path: Path) -> Header:
    """Read the header of a Part 10 file.

    Raises UnreadableFileError (also if it is truncated), MissingUidError or LimitExceededError.
    """
    return _build_header(read_part10_file(path))


def describe_original_file(path: Path) -> DicomFile:
    """Return a file that is not one of dermnode's results in the form that senders take."""
    header = read_header(path)
    uids = header.sop_class_uid, header.sop_uid, header.series_uid, header.transfer_syntax
    return DicomFile(path, ObjectType.ORIGINAL, *uids)


def _build_header(instance: Part10File) -> Header:
    dataset = instance.dataset
    uids = [get_text(dataset, keyword).strip('"') for keyword in _REQUIRED_UIDS]
    missing = [keyword for keyword, value in zip(_REQUIRED_UIDS, uids, strict=True) if not value]
    if missing:
        raise MissingUidError(f"The instance has no {' or '.join(missing)}.")
    sop_uid, sop_class_uid, study_uid, series_uid = uids
    frames = instance.frame_count
    if not frames and sop_class_uid in _IMAGE_CLASSES:
        raise UnreadableFileError(
            "The file is truncated: it is of an image class and holds no pixels."
        )
    rows, columns = (
        (get_positive_int(dataset, "Rows"), get_positive_int(dataset, "Columns"))
        if frames
        else (0, 0)
    )
    _check_pixel_length(instance, frames * rows * columns)
    name = get_text(dataset, "PatientName")
    model_name = get_text(dataset, "ManufacturerModelName")
    return Header(
        sop_uid=sop_uid,
        sop_class_uid=sop_class_uid,
        transfer_syntax=instance.syntax,
        study_uid=study_uid,
        series_uid=series_uid,
        patient_id=get_text(dataset, "PatientID"),
        issuer=get_text(dataset, "IssuerOfPatientID"),
        patient_name=name,
        # Empty components at the end of a name mean nothing, and archives drop or add them.
        patient_details="|".join(
            [
                name.rstrip("^= "),
                get_text(dataset, "PatientBirthDate"),
                get_code_string(dataset, "PatientSex"),
            ]
        ),
        accession=get_text(dataset, "AccessionNumber"),
        modality=get_code_string(dataset, "Modality"),
        manufacturer=get_text(dataset, "Manufacturer"),
        model_name=model_name,
        series_description=get_text(dataset, "SeriesDescription"),
        frame_count=frames,
        rows=rows,
        columns=columns,
        declared_count=get_positive_int(dataset, "ImagesInAcquisition") or None,
        acquisition=get_code_string(dataset, "AcquisitionUID")
        or get_code_string(dataset, "AcquisitionNumber"),
        phantom=is_phantom(dataset),
        is_own_result=RESULT_MARKER in model_name.lower(),
        confocal_mode=get_code_string(dataset, "ConfocalMode"),
        tissue_location=get_code_string(dataset, "TissueLocation"),
        context=read_clinical_context(dataset),
    )


def is_phantom(dataset: Dataset) -> bool:
    """Return whether `dataset` shows a quality control subject, not a patient."""
    return get_code_string(dataset, "QualityControlSubject") == "YES"


def _check_pixel_length(instance: Part10File, pixel_count: int) -> None:
    """A truncated file that has been opened and saved again parses, but lacks pixels."""
    if instance.native is None:
        return
    dataset = instance.dataset
    subsampled = get_code_string(dataset, "PhotometricInterpretation").endswith("_422")
    samples = 2 if subsampled else get_positive_int(dataset, "SamplesPerPixel")
    expected_length = pixel_count * samples * get_positive_int(dataset, "BitsAllocated") // 8
    if instance.native.length < expected_length:
        raise UnreadableFileError(
            f"Pixel Data is truncated: {instance.native.length:,} of {expected_length:,} bytes."
        )
