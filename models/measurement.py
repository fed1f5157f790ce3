"""A named number, as it appears in the report, the summary image, the CSV file and SQL."""

from dataclasses import dataclass
from enum import StrEnum


class Unit(StrEnum):
    """The unit of a measurement. The values are UCUM codes."""

    MICROMETRE = "um"
    MILLIMETRE = "mm"
    SQUARE_MILLIMETRE = "mm2"
    PIXELS = "{pixels}"
    PERCENT = "%"
    COUNT = "{count}"
    RATIO = "{ratio}"


@dataclass(frozen=True)
class Measurement:
    """One quantity of a finding, or the reason why it has no value."""

    key: str
    """Stable identifier that ends in its unit: the CSV column and the name in SQL."""
    name: str
    """For a clinician, at most 64 ASCII characters, and complete without its context."""
    value: float | None
    """Rounded to its significant digits. None if `remark` says why there is none."""
    unit: Unit
    interval: tuple[float, float] | None = None
    """Covers the true value in 90% of cases."""
    remark: str = ""
    """Such as "not reached" or "none detected"."""
    section: int = 0
    """The index of the section on which a viewer shows it."""
    reported: bool = True
    """False keeps it out of the report, where the model's evidence does not support it."""
    line: tuple[tuple[float, float], tuple[float, float]] | None = None
    """Two (x, y) points in the source image's pixels, drawn as a measurement line."""


_SYMBOLS = {
    Unit.MICROMETRE: " µm",
    Unit.MILLIMETRE: " mm",
    Unit.SQUARE_MILLIMETRE: " mm²",
    Unit.PIXELS: " px",
    Unit.PERCENT: " %",
    Unit.COUNT: "",
    Unit.RATIO: "",
}


def format_measurement(measurement: Measurement) -> str:
    """Format the value for display, such as "24 µm (90%: 20 to 28)" or "not reached"."""
    if measurement.value is None:
        return measurement.remark
    text = f"{measurement.value:.10g}{_SYMBOLS[measurement.unit]}"
    if measurement.interval is not None:
        low, high = measurement.interval
        text += f" (90%: {low:.10g} to {high:.10g})"
    return f"{text}, {measurement.remark}" if measurement.remark else text
