"""The attributes that comparisons across visits and cohorts need: when, who, and which lesion."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, time
from typing import Any

from pydicom import Dataset
from pydicom.valuerep import TM

from dicom_node.io.attributes import get_code_string, get_sequence_item, get_text

_LESION_FIELDS = ("tracking_id", "tracking_uid", "body_site", "laterality")
_BODY_SITE_PREFIX = "Body site: "
"""Of the Image Comments in which `import` stores a site, since it is free text with no code."""
_MAX_BODY_SITE_LENGTH = 64
_UNITS_PER_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12, "Y": 1}


@dataclass(frozen=True)
class ClinicalContext:
    """A field is None or "" where its attribute is absent or malformed."""

    study_date: date | None = None
    study_time: time | None = None
    """Local to the device, like `study_date`."""
    patient_age_years: int | None = None
    """Completed years at the study."""
    patient_sex: str = ""
    tracking_id: str = ""
    tracking_uid: str = ""
    body_site: str = ""
    """Body Part Examined, or else an imported site, or the meaning of the anatomic region."""
    laterality: str = ""


def read_clinical_context(dataset: Dataset) -> ClinicalContext:
    """Return the clinical context in the attributes of `dataset`."""
    study_date = _parse_date(get_code_string(dataset, "StudyDate"))
    return ClinicalContext(
        study_date=study_date,
        study_time=_parse_time(get_code_string(dataset, "StudyTime")),
        patient_age_years=_compute_age_years(dataset, study_date),
        patient_sex=get_code_string(dataset, "PatientSex"),
        tracking_id=get_text(dataset, "TrackingID"),
        tracking_uid=get_code_string(dataset, "TrackingUID"),
        body_site=_get_body_site(dataset),
        laterality=get_code_string(dataset, "ImageLaterality").strip("U")  # U is "unpaired"
        or get_code_string(dataset, "Laterality"),
    )


def merge_contexts(earlier: ClinicalContext, later: ClinicalContext) -> ClinicalContext:
    """Return the context of two instances together.

    The later one may correct the patient's details. A lesion field is empty unless both agree,
    since one series can hold stacks of several lesions.
    """
    differing = (name for name in _LESION_FIELDS if getattr(earlier, name) != getattr(later, name))
    cleared: dict[str, Any] = dict.fromkeys(differing, "")
    return replace(later, **cleared) if cleared else later


def _parse_date(text: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(text)
    return None


def _parse_time(text: str) -> time | None:
    with suppress(ValueError):
        if parsed := TM(text):
            return time(parsed.hour, parsed.minute, parsed.second, parsed.microsecond)
    return None


def _compute_age_years(dataset: Dataset, study_date: date | None) -> int | None:
    """Prefer the birth date, since a patient correction updates it but not Patient's Age."""
    birth_date = _parse_date(get_code_string(dataset, "PatientBirthDate"))
    if birth_date and study_date and birth_date <= study_date:
        is_before_birthday = (study_date.month, study_date.day) < (birth_date.month, birth_date.day)
        return study_date.year - birth_date.year - is_before_birthday
    age = re.fullmatch(r"(\d{1,3})([DWMY])", get_code_string(dataset, "PatientAge"))
    return int(int(age[1]) / _UNITS_PER_YEAR[age[2]]) if age else None


def _get_body_site(dataset: Dataset) -> str:
    body_part = get_code_string(dataset, "BodyPartExamined")
    if body_part not in ("", "SKIN"):
        return body_part
    comment = get_text(dataset, "ImageComments")
    if comment.startswith(_BODY_SITE_PREFIX):
        return comment.removeprefix(_BODY_SITE_PREFIX)[:_MAX_BODY_SITE_LENGTH]
    region = get_text(get_sequence_item(dataset, "AnatomicRegionSequence"), "CodeMeaning")
    return body_part if region.upper() in ("", body_part) else region
