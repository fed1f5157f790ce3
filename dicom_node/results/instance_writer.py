"""Adds the identity, equipment, series and UIDs that all results share, and writes the files."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

from pydicom import Dataset
from pydicom.uid import ExplicitVRLittleEndian

from dicom_node.io.attributes import get_positive_int, get_text
from dicom_node.io.command_encoding import encode_file_meta
from dicom_node.io.dicom_file import RESULT_MARKER, DicomFile, ObjectType, ReferenceTarget
from dicom_node.io.element_encoding import (
    EncodedDataset,
    encode_code_sequence,
    encode_dataset,
    encode_elements,
    join_elements,
)
from dicom_node.io.uids import derive_uid
from dicom_node.results import codes
from dicom_node.results.copied_attributes import copy_attributes, copy_identity, get_character_set
from dicom_node.results.provenance import Provenance

MANUFACTURER = "dermnode"
SOFTWARE_VERSION = version("dermnode")
SERIES_NUMBERS = {
    ObjectType.COPY: 9100,
    ObjectType.SEG: 9200,
    ObjectType.SR: 9300,
    ObjectType.SUMMARY: 9400,
    ObjectType.NOTICE: 9500,
    ObjectType.REJECTION: 9900,
}
"""For hanging protocols. A role's second series, such as a SEG on the originals, is one higher."""

_DEVICE_KEYWORDS = ("Manufacturer", "ManufacturerModelName", "DeviceSerialNumber", "StationName")
_SPELLINGS = str.maketrans({"µ": "u", "μ": "u", "×": "x", "–": "-", "±": "+/-", "\\": "/"})


@dataclass(frozen=True)
class ResultSeries:
    """One series of results."""

    object_type: ObjectType
    title: str
    """What the series is, in plain words."""
    is_second: bool = False
    """Whether it is the second series of its role."""
    references: ReferenceTarget | None = None


class InstanceWriter:
    """Writes results into the study of `header`.

    UIDs are derived from the identity, the provenance and `content`, which summarises the findings.
    Repeating an analysis thus gives the same UIDs, and any change gives new ones.
    """

    def __init__(
        self, header: Dataset, provenance: Provenance, directory: Path, number: int, content: object
    ) -> None:
        self.header, self.provenance = header, provenance
        self._directory, self._source_number = directory, number
        self._character_set = get_character_set(header)
        identity = self.encode_dataset(copy_identity(header))
        models = [card.label for card in provenance.cards]
        origin = (
            models,
            provenance.series_offset,
            provenance.revision,
            provenance.research,
            SOFTWARE_VERSION,
        )
        self._seed = derive_uid(identity, origin, number, content)
        date, time = f"{datetime.now().astimezone():%Y%m%d %H%M%S}".split()
        self._shared = identity | encode_elements(
            SpecificCharacterSet=self._character_set,
            InstanceCreationDate=date,
            InstanceCreationTime=time,
            SeriesDate=date,
            SeriesTime=time,
            ContentDate=date,
            ContentTime=time,
            Manufacturer=MANUFACTURER,
            ManufacturerModelName=RESULT_MARKER,
            SoftwareVersions=SOFTWARE_VERSION,
            ContributingEquipmentSequence=self._encode_equipment() or None,
        )
        self._source_series = get_positive_int(header, "SeriesNumber")
        directory.mkdir(parents=True, exist_ok=True)

    def encode_dataset(self, dataset: Dataset) -> EncodedDataset:
        """Encode `dataset` in the original's character set."""
        return encode_dataset(dataset, self._character_set)

    def copy_attributes(self, *keywords: str) -> EncodedDataset:
        """Encode those of `keywords` that have a valid value in the original."""
        return self.encode_dataset(copy_attributes(self.header, keywords))

    def derive_uid(self, *parts: object) -> str:
        """Return a UID that is unique to these results and `parts`."""
        return derive_uid(self._seed, *parts)

    def get_tracking_ids(self, name: str, is_whole_lesion: bool) -> tuple[str, str]:
        """Return the Tracking ID and UID of `name`, stable across studies of a tracked lesion.

        With `is_whole_lesion`, they are the lesion's own.
        """
        lesion_id = get_text(self.header, "TrackingID")
        lesion_uid = copy_attributes(self.header, ["TrackingUID"]).get("TrackingUID")
        if not (lesion_id and lesion_uid):
            return name, self.derive_uid("tracking", name)
        if is_whole_lesion:
            return lesion_id, lesion_uid
        return f"{lesion_id}: {name}", derive_uid(lesion_uid, name)

    def write_instance(
        self,
        series: ResultSeries,
        sop_class_uid: str,
        attributes: EncodedDataset,
        pixel_data: Iterable[bytes | memoryview] = (),
        *,
        instance_number: int = 1,
        syntax: str = ExplicitVRLittleEndian,
    ) -> DicomFile:
        """Write one instance. The shared attributes override those in `attributes`."""
        series_uid = self.derive_uid(series.object_type.value, series.is_second)
        sop_uid = derive_uid(series_uid, instance_number)
        instance_attributes = encode_elements(
            SOPClassUID=sop_class_uid,
            SOPInstanceUID=sop_uid,
            InstanceNumber=instance_number,
            SeriesInstanceUID=series_uid,
            SeriesNumber=SERIES_NUMBERS[series.object_type]
            + self.provenance.series_offset
            + series.is_second,
            SeriesDescription=self._format_description(series),
        )
        series_name = f"{series.object_type}{'-2' * series.is_second}"
        name = f"{self._source_number}-{series_name}-{instance_number:04}.dcm"
        path = self._directory / name
        path.touch(0o600)
        with path.open("wb") as file:
            file.write(encode_file_meta(sop_class_uid, sop_uid, syntax))
            file.write(join_elements(attributes | self._shared | instance_attributes))
            file.writelines(pixel_data)
        uids = str(sop_class_uid), str(sop_uid), str(series_uid), str(syntax)
        return DicomFile(path, series.object_type, *uids, series.references)

    def _format_description(self, series: ResultSeries) -> str:
        """Such as "Strata report, rev 2 (series 3)". Viewers cut it short, so the gist is first."""
        research = "RESEARCH " if self.provenance.research else ""
        number = f" #{self._source_number}" if self._source_number > 1 else ""
        revision = f", rev {self.provenance.revision}" if self.provenance.revision > 1 else ""
        names_source = self._source_series and series.object_type is not ObjectType.REJECTION
        source = f" (series {self._source_series})" if names_source else ""
        return f"{research}{series.title}{number}{revision}{source}"[:64]

    def _encode_equipment(self) -> list[EncodedDataset]:
        equipment = []
        device = copy_attributes(self.header, _DEVICE_KEYWORDS)
        if (
            "Manufacturer" in device
            and get_text(self.header, "ManufacturerModelName") != RESULT_MARKER
        ):
            purpose = encode_elements(
                PurposeOfReferenceCodeSequence=encode_code_sequence(codes.ACQUISITION_EQUIPMENT)
            )
            equipment.append(self.encode_dataset(device) | purpose)
        for card in self.provenance.cards:
            model = encode_elements(
                PurposeOfReferenceCodeSequence=encode_code_sequence(codes.PROCESSING_EQUIPMENT),
                Manufacturer=MANUFACTURER,
                ManufacturerModelName=convert_to_ascii(card.name)[:64],
                SoftwareVersions=[convert_to_ascii(card.version)[:64], card.sha256],
                ContributionDescription=convert_to_ascii(card.scope)[:1024],
            )
            equipment.append(model)
        return equipment


def convert_to_ascii(text: str) -> str:
    """Transliterate dermnode's own text, which must be valid in any character set."""
    characters = unicodedata.normalize("NFKD", text.translate(_SPELLINGS))
    unaccented = "".join(
        character for character in characters if not unicodedata.combining(character)
    )
    return " ".join(unaccented.split()).encode("ascii", "replace").decode()
