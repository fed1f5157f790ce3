"""The patient, study, order and lesion attributes that every result copies from its original.

Text keeps its original bytes and character set, so that an archive indexes a result exactly as it
indexed the original. Other malformed values are repaired if unambiguous, and otherwise omitted.
"""

import re
from collections.abc import Iterable
from datetime import date

from pydicom import DataElement, Dataset, config
from pydicom.charset import convert_encodings, python_encoding
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import BaseTag, Tag
from pydicom.valuerep import CUSTOMIZABLE_CHARSET_VR, STR_VR, validate_value

from dicom_node.io.attributes import MALFORMED_VALUE_ERRORS, get_code_string, get_text

_VERBATIM = ("PatientID", "IssuerOfPatientID", "PatientName", "StudyInstanceUID", "AccessionNumber")
"""What archives file by. These are kept even where they break the standard's rules."""
TYPE_2_KEYWORDS = (
    "PatientID",
    "PatientName",
    "PatientBirthDate",
    "PatientSex",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
    "ReferringPhysicianName",
)
_TYPE_3 = (
    "IssuerOfPatientID",
    "IssuerOfPatientIDQualifiersSequence",
    "OtherPatientIDsSequence",
    "PatientAge",
    "QualityControlSubject",
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "DeidentificationMethodCodeSequence",
    "StudyDescription",
    "IssuerOfAccessionNumberSequence",
    "ProcedureCodeSequence",
    "AdmissionID",
    "InstitutionName",
    "TrackingID",
    "TrackingUID",
)
_ENUMERATED = {
    "PatientSex": {"M": "M", "F": "F", "O": "O", "MALE": "M", "FEMALE": "F", "OTHER": "O"},
    "QualityControlSubject": {"YES": "YES", "NO": "NO"},
    "PatientIdentityRemoved": {"YES": "YES", "NO": "NO"},
    "Laterality": {"L": "L", "R": "R"},
    "ImageLaterality": {"L": "L", "R": "R", "U": "U", "B": "B"},
}
_TERMS = {codec: term for term, codec in reversed(python_encoding.items()) if "ISO_IR 1" in term}


def copy_identity(header: Dataset) -> Dataset:
    """Return the attributes that are the same in every result for this image."""
    identity = copy_attributes(header, ("StudyInstanceUID", *TYPE_2_KEYWORDS, *_TYPE_3))
    for keyword in TYPE_2_KEYWORDS:
        if keyword not in identity:
            setattr(identity, keyword, "")
    if ("TrackingID" in identity) != ("TrackingUID" in identity):
        identity.pop("TrackingUID", None)
    if not {"DeidentificationMethod", "DeidentificationMethodCodeSequence"} & set(identity.dir()):
        identity.pop("PatientIdentityRemoved", None)
    return identity


def copy_attributes(header: Dataset, keywords: Iterable[str]) -> Dataset:
    """Return those of `keywords` that have a valid or repairable value in `header`."""
    return _copy_tags(header, map(Tag, keywords))


def _copy_tags(header: Dataset, tags: Iterable[BaseTag]) -> Dataset:
    copy = Dataset()
    for tag in tags:
        if tag in header and dictionary_has_tag(tag):
            try:
                element = _copy_element(header, tag)
            except MALFORMED_VALUE_ERRORS:
                continue
            if not element.is_empty:
                copy.add(element)
    return copy


def _copy_element(header: Dataset, tag: BaseTag) -> DataElement:
    """Raises one of MALFORMED_VALUE_ERRORS for a value that cannot be passed on."""
    element = DataElement(tag, dictionary_VR(tag), None, validation_mode=config.IGNORE)
    keyword, vr = element.keyword, element.VR
    if vr == "SQ":
        items = (_copy_tags(item, list(item.keys())) for item in header[tag].value)
        element.value = [item for item in items if item]
    elif vr in CUSTOMIZABLE_CHARSET_VR:
        source_element = header.get_item(tag)
        decoded = get_text(header, keyword)
        if keyword not in _VERBATIM:
            _check_value(vr, decoded)
        is_raw = isinstance(source_element, RawDataElement) and source_element.value
        element.value = source_element.value.rstrip(b"\0 ") if is_raw else decoded
    elif keyword in _VERBATIM:
        element.value = get_text(header, keyword)
    elif keyword in _ENUMERATED:
        element.value = _ENUMERATED[keyword][get_code_string(header, keyword)]
    elif vr in STR_VR:
        element.value = _repair_value(vr, get_code_string(header, keyword))
    return element


def _repair_value(vr: str, value: str) -> str:
    if vr == "DA":
        year, month, day = re.split(r"[-./]", value) if not value.isdigit() else _split_date(value)
        value = date.fromisoformat(f"{year}-{month:0>2}-{day:0>2}").isoformat().replace("-", "")
    elif vr == "TM":
        value = value.replace(":", "")
    _check_value(vr, value)
    return value


def _split_date(digits: str) -> list[str]:
    return [digits[:-4], digits[-4:-2], digits[-2:]]


def _check_value(vr: str, value: str) -> None:
    validate_value(vr, value, config.RAISE)
    one_line = vr not in ("LT", "ST", "UT")
    if (one_line and re.search(r"[\\\x00-\x1f]", value)) or (vr == "TM" and "-" in value):
        raise ValueError(f"not one {vr} value")


def get_character_set(header: Dataset) -> list[str]:
    """Return the declared character set or, if that is no defined term, the one pydicom used."""
    terms = get_text(header, "SpecificCharacterSet").split("\\")
    if all(term in python_encoding for term in terms) and terms not in ([""], ["ISO_IR 6"]):
        return terms
    return [_TERMS.get(convert_encodings(terms)[0], "ISO_IR 100")]
