"""Prototypes: highdicom objects without patient data, which `InstanceWriter` completes.

highdicom's constructors raise on a malformed header and log an unusual name, so they never receive
a real one. They are also slow, and a prototype can be cached.
"""

from typing import Any

from pydicom import Dataset, uid

from dicom_node.io.element_encoding import EncodedDataset, encode_dataset, encode_elements
from dicom_node.results.copied_attributes import TYPE_2_KEYWORDS
from dicom_node.results.description import PRIVATE_SCHEME
from dicom_node.results.instance_writer import MANUFACTURER

PLACEHOLDER_ARGUMENTS: dict[str, Any] = {
    "series_instance_uid": "2.25.1",
    "series_number": 1,
    "sop_instance_uid": "2.25.2",
    "instance_number": 1,
    "manufacturer": MANUFACTURER,
}
"""The arguments that every constructor requires."""

_PRIVATE_SCHEME = encode_elements(
    CodingSchemeDesignator=PRIVATE_SCHEME,
    CodingSchemeName="dermnode measurements and skin strata",
    CodingSchemeResponsibleOrganization=MANUFACTURER,
)


def create_placeholder_image() -> Dataset:
    """Return the header of a one-pixel image with no patient data."""
    image = Dataset()
    for keyword in TYPE_2_KEYWORDS:
        setattr(image, keyword, None)
    image.SOPClassUID, image.Modality = uid.SecondaryCaptureImageStorage, "OT"
    image.StudyInstanceUID, image.SeriesInstanceUID = "2.25.3", "2.25.4"
    image.SOPInstanceUID = "2.25.5"
    image.Rows = image.Columns = 1
    return image


def encode_prototype(instance: Dataset, *excluded_keywords: str) -> EncodedDataset:
    """Encode an object built on the placeholder image, without the attributes that describe it."""
    for keyword in ("ContributingEquipmentSequence", *excluded_keywords):
        del instance[keyword]
    return encode_dataset(instance) | encode_elements(
        CodingSchemeIdentificationSequence=[_PRIVATE_SCHEME]
    )
