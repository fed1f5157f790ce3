"""Standard Confocal Microscopy and Dermoscopic Photography instances (PS3.3 A.90, A.32.11)."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import DSfloat

from dicom_node.io.dicom_file import IMPORT_MARKER
from dicom_node.io.image_pixel_module import build_image_pixel_module
from dicom_node.io.uids import derive_uid
from models.errors import DermnodeError

_SEXES = {"": "", "M": "M", "F": "F", "O": "O", "MALE": "M", "FEMALE": "F", "OTHER": "O"}
_SEXES |= {"U": "", "UNKNOWN": ""}
_MAX_CHARACTERS = {
    "patient_id": 64,
    "patient_name": 64,
    "issuer": 64,
    "accession": 16,
    "description": 64,
    "body_site": 64,
    "lesion": 64,
}
_SKIN = ("39937001", "SCT", "Skin")
_FIRST_OPTICAL_PATH = "1"


class InvalidIdentityError(DermnodeError):
    """A patient's or study's detail cannot be written to DICOM as given.

    The message omits the value, which is patient data. It begins with the field's name.
    """

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(field, reason)
        self.field = field

    def __str__(self) -> str:
        return " ".join(self.args)


@dataclass(frozen=True)
class Identity:
    """Patient, study and lesion details. Dates and sex are normalised to their DICOM form."""

    patient_id: str
    patient_name: str = ""
    birth_date: str = ""
    sex: str = ""
    issuer: str = ""
    accession: str = ""
    study_uid: str | None = None
    study_date: str = ""
    description: str = ""
    body_site: str = ""
    lesion: str = ""
    phantom: bool = False

    def __post_init__(self) -> None:
        for name, max_length in _MAX_CHARACTERS.items():
            value = getattr(self, name)
            if len(value) > max_length or re.search(r"[\\\x00-\x1f\ud800-\udfff]", value):
                raise InvalidIdentityError(
                    name,
                    f"can have at most {max_length} characters, "
                    "and no backslash or control character.",
                )
        if self.study_uid and not uid.UID(self.study_uid).is_valid:
            raise InvalidIdentityError(
                "study_uid", "must be numbers joined by dots, 64 characters at most."
            )
        if (sex := self.sex.strip().upper()) not in _SEXES:
            raise InvalidIdentityError("sex", "must be M, F, O or empty.")
        object.__setattr__(self, "sex", _SEXES[sex])
        for name in ("birth_date", "study_date"):
            object.__setattr__(self, name, _parse_date(name, getattr(self, name)))


def _parse_date(name: str, text: str) -> str:
    """Return `text` as YYYYMMDD. It may have any format that is complete and unambiguous."""
    if not text.strip():
        return ""
    from dateutil.parser import parse

    year_first = re.match(r"\s*\d{4}", text) is not None
    defaults = datetime(2000, 1, 1, tzinfo=UTC), datetime(2001, 3, 2, tzinfo=UTC)
    try:
        # A part that is left out comes from the default, so the two readings then differ too.
        candidates = {
            parse(text, default=defaults[n], dayfirst=day_first).date()
            for n, day_first in enumerate([False, not year_first])
        }
    except ValueError, OverflowError:
        raise InvalidIdentityError(name, "is not a date. Write it as YYYY-MM-DD.") from None
    date = candidates.pop()
    if candidates or str(date.year) not in text:
        raise InvalidIdentityError(name, "could be more than one date. Write it as YYYY-MM-DD.")
    # Spreadsheets show an empty date as 1899-12-30, and expand the year 29 to 2029.
    if date.year < 1900:
        raise InvalidIdentityError(name, "is before 1900.")
    if name == "birth_date" and date > datetime.now().astimezone().date():
        raise InvalidIdentityError(name, "is in the future.")
    return date.isoformat().replace("-", "")


class SeriesBuilder:
    """Builds the headers of one new series.

    `key` identifies the pixel content. The same `key` and `identity` give the same UIDs, so that an
    archive recognises a repeated import as a duplicate.
    """

    def __init__(self, identity: Identity, key: str) -> None:
        self._identity = identity
        patient = identity.patient_id, identity.issuer
        study_key = identity.accession or identity.study_date or key
        self._study_uid = identity.study_uid or derive_uid(patient, study_key)
        self._uid = derive_uid(patient, self._study_uid, identity.lesion, key)
        self._now = datetime.now().astimezone()
        self._version = version("dermnode")

    def build_section(
        self,
        index: int,
        section_count: int,
        shape: tuple[int, ...],
        bits: int,
        pixel_um: float,
        depth_um: float,
    ) -> Dataset:
        """Return the header of section `index`, counted from 0, with `bits` stored bits."""
        dataset = self._build_image(uid.ConfocalMicroscopyImageStorage, "CFM", index, section_count)
        dataset.SeriesDescription = self._identity.description or "Confocal stack"
        dataset.ImageType = ["ORIGINAL", "PRIMARY", "NONTILED", "NONE"]
        dataset.update(_build_item(**build_image_pixel_module(shape, "MONOCHROME2", bits)))
        dataset.NumberOfFrames = 1
        dataset.ConfocalMode = "REFLECTANCE"
        dataset.TissueLocation = "INVIVO"
        # PS3.3 C.8.35.3 measures it from the tissue surface, whose position an export lacks.
        dataset.ImageAcquisitionDepth = None
        dataset.SliceLocation = f"{depth_um / 1000:.6f}"
        dataset.FieldOfViewShape = "RECTANGLE"
        dataset.FieldOfViewDimensions = None  # whole millimetres cannot express the field
        dataset.OpticalPathSequence = [
            _build_item(
                OpticalPathIdentifier=_FIRST_OPTICAL_PATH,
                IlluminationTypeCodeSequence=_build_code_sequence(
                    "111742", "DCM", "Reflection illumination"
                ),
                IlluminationColorCodeSequence=_build_code_sequence("414497003", "SCT", "Infrared"),
            )
        ]
        dataset.SharedFunctionalGroupsSequence = [
            _build_item(
                PixelMeasuresSequence=[_build_item(PixelSpacing=_encode_spacing_mm(pixel_um))],
                ConfocalMicroscopyImageFrameTypeSequence=[_build_item(FrameType=dataset.ImageType)],
                FrameAnatomySequence=[
                    _build_item(
                        AnatomicRegionSequence=_build_code_sequence(*_SKIN), FrameLaterality="U"
                    )
                ],
                OpticalPathIdentificationSequence=[
                    _build_item(OpticalPathIdentifier=_FIRST_OPTICAL_PATH)
                ],
            )
        ]
        content = _build_item(
            InStackPositionNumber=index + 1, StackID="1", DimensionIndexValues=index + 1
        )
        dataset.PerFrameFunctionalGroupsSequence = [_build_item(FrameContentSequence=[content])]
        organization = derive_uid(self._uid, "dimensions")
        dataset.DimensionOrganizationSequence = [_build_item(DimensionOrganizationUID=organization)]
        dataset.DimensionIndexSequence = [
            _build_item(
                DimensionOrganizationUID=organization,
                DimensionIndexPointer="InStackPositionNumber",
                FunctionalGroupPointer="FrameContentSequence",
            )
        ]
        return dataset

    def build_photograph(self, shape: tuple[int, ...], pixel_um: float | None) -> Dataset:
        """Return the header of an 8-bit RGB photograph of `shape` (rows, columns)."""
        dataset = self._build_image(uid.DermoscopicPhotographyImageStorage, "DMS", 0, 1)
        dataset.SeriesDescription = self._identity.description or "Dermoscopy"
        dataset.ImageType = ["ORIGINAL", "PRIMARY"]
        dataset.update(_build_item(**build_image_pixel_module(shape, "RGB", 8)))
        dataset.AnatomicRegionSequence = _build_code_sequence(*_SKIN)
        dataset.RecognizableVisualFeatures = "NO"
        dataset.LightSourcePolarization = None
        dataset.EmitterColorTemperature = None
        dataset.ContactMethod = None
        if pixel_um is not None:
            dataset.PixelSpacing = _encode_spacing_mm(pixel_um)
        return dataset

    def _build_image(
        self, sop_class: uid.UID, modality: str, index: int, image_count: int
    ) -> Dataset:
        identity = self._identity
        dataset = _build_item(
            SpecificCharacterSet="ISO_IR 192",
            SOPClassUID=sop_class,
            SOPInstanceUID=derive_uid(self._uid, index),
            PatientID=identity.patient_id,
            PatientName=identity.patient_name,
            PatientBirthDate=identity.birth_date,
            PatientSex=identity.sex,
            QualityControlSubject="YES" if identity.phantom else "NO",
            StudyInstanceUID=self._study_uid,
            StudyDate=identity.study_date,
            StudyTime="",
            StudyID="",
            AccessionNumber=identity.accession,
            ReferringPhysicianName="",
            SeriesInstanceUID=self._uid,
            SeriesNumber=1,
            Modality=modality,
            BodyPartExamined="SKIN",
            ImageLaterality="U",
            FrameOfReferenceUID=derive_uid(self._uid, "frame of reference"),
            PositionReferenceIndicator="",
            Manufacturer="dermnode",
            ManufacturerModelName=IMPORT_MARKER,
            DeviceSerialNumber="0",
            SoftwareVersions=self._version,
            AcquisitionUID=derive_uid(self._uid, "acquisition"),
            ImagesInAcquisition=image_count,
            InstanceNumber=index + 1,
            ContentDate=f"{self._now:%Y%m%d}",
            ContentTime=f"{self._now:%H%M%S}",
            PatientOrientation="",
            AcquisitionContextSequence=[],
            OpticalMagnificationFactor=None,
            LossyImageCompression="00",
        )
        if identity.issuer:
            dataset.IssuerOfPatientID = identity.issuer
        if identity.body_site:
            dataset.ImageComments = f"Body site: {identity.body_site}"
        if identity.lesion:
            dataset.TrackingID = identity.lesion
            dataset.TrackingUID = derive_uid(identity.patient_id, identity.issuer, identity.lesion)
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        return dataset


def save_instance(dataset: Dataset, pixels: bytes, directory: Path) -> Path:
    """Write the instance atomically, under a name that sorts by number and has no patient data."""
    dataset.add_new("PixelData", "OB" if dataset.BitsAllocated == 8 else "OW", pixels)
    directory.mkdir(parents=True, exist_ok=True)
    series = dataset.SeriesInstanceUID[-12:]
    path = directory / f"{dataset.Modality.lower()}-{series}-{dataset.InstanceNumber:04}.dcm"
    temporary_path = path.with_suffix(".part")
    temporary_path.touch(0o600)
    dataset.save_as(temporary_path, enforce_file_format=True)
    del dataset.PixelData
    return temporary_path.replace(path)


def _encode_spacing_mm(pixel_um: float) -> list[DSfloat]:
    return [DSfloat(f"{pixel_um / 1000:.10g}")] * 2


def _build_item(**attributes: object) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def _build_code_sequence(value: str, scheme: str, meaning: str) -> list[Dataset]:
    return [_build_item(CodeValue=value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)]
