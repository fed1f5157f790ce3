"""The coded concepts in results. Others store and query them, so none ever changes its meaning."""

from pydicom.sr.coding import Code

from dicom_node.results.description import PRIVATE_SCHEME
from models.findings import Classification
from models.measurement import Measurement, Unit

SKIN = Code("39937001", "SCT", "Skin")

IMAGING_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")
IMAGE_REGION = Code("111030", "DCM", "Image Region")
ARTIFICIAL_INTELLIGENCE = Code("123110", "DCM", "Artificial Intelligence")
ACQUISITION_EQUIPMENT = Code("109101", "DCM", "Acquisition Equipment")
PROCESSING_EQUIPMENT = Code("109102", "DCM", "Processing Equipment")
SOURCE_IMAGE = Code("121322", "DCM", "Source image for image processing operation")
SEGMENTATION = Code("113076", "DCM", "Segmentation")
DEVICE = Code("121007", "DCM", "Device")
COMMENT = Code("121106", "DCM", "Comment")
QUALITATIVE_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
REJECTED_FOR_PATIENT_SAFETY = Code("113037", "DCM", "Rejected for Patient Safety Reasons")

SCALE = Code("scale", PRIVATE_SCHEME, "Source of scale")
NOTE = Code("note", PRIVATE_SCHEME, "Note")
NOT_ANALYSED = Code("not_analysed", PRIVATE_SCHEME, "Images not analysed")
REASON = Code("reason", PRIVATE_SCHEME, "Reason")

_MAX_MEANING = 64
_UNIT_MEANINGS = {
    Unit.MICROMETRE: "micrometer",
    Unit.MILLIMETRE: "millimeter",
    Unit.SQUARE_MILLIMETRE: "square millimeter",
    Unit.PIXELS: "pixels",
    Unit.PERCENT: "percent",
    Unit.COUNT: "count",
    Unit.RATIO: "ratio",
}


def encode_concept(measurement: Measurement) -> Code:
    """Return the concept name, whose code is the measurement's key, as in the CSV file and SQL.

    OHIF prints a zero as a blank and a tiny value as 0.00, so the meaning, which is only for
    display, spells these out.
    """
    value = measurement.value
    qualifier = "below 0.01" if value else measurement.remark or "zero"
    meaning = f"{measurement.name} ({qualifier})"
    needs_qualifier = value is not None and abs(value) < 0.005 and len(meaning) <= _MAX_MEANING
    return Code(measurement.key, PRIVATE_SCHEME, meaning if needs_qualifier else measurement.name)


def build_interval_bounds(measurement: Measurement) -> list[Measurement]:
    """Return the ends of the interval, if any, as measurements with their own codes."""
    return [
        Measurement(
            f"{measurement.key}_{end}",
            f"90% interval, {end}: {measurement.name}"[:_MAX_MEANING],
            value,
            measurement.unit,
        )
        for end, value in zip(("low", "high"), measurement.interval or (), strict=False)
    ]


def encode_unit(measurement: Measurement) -> Code:
    """Return the UCUM code of the measurement's unit."""
    return Code(measurement.unit.value, "UCUM", _UNIT_MEANINGS[measurement.unit])


def encode_classification(classification: Classification) -> tuple[Code, Code]:
    """Return the concept name, whose code is the key, and the value, whose code is the class."""
    value = classification.value
    return (
        Code(classification.key, PRIVATE_SCHEME, classification.name),
        Code(value.replace(" ", "_"), PRIVATE_SCHEME, value),
    )
