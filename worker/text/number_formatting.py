"""Number formats that the CLI and the console share."""

from models.metric_units import MetricUnit, get_metric_unit

_METRIC_FORMATS = {
    MetricUnit.MICROMETRE: ".2f",
    MetricUnit.FRACTION: ".1%",
    MetricUnit.NUMBER: ".3f",
}


def format_count(number: int, noun: str, plural: str = "") -> str:
    """Return text such as "1 job" or "1,200 jobs"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def format_metric(key: str, value: float) -> str:
    """Format the value of an evaluation metric according to its unit."""
    return format(value, _METRIC_FORMATS[get_metric_unit(key)])
