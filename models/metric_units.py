"""The unit of each evaluation metric in a model card. Imports no array library."""

from enum import Enum, auto


class MetricUnit(Enum):
    """How the value of a metric is to be read."""

    FRACTION = auto()
    """From 0 to 1, shown as a percentage."""
    MICROMETRE = auto()
    NUMBER = auto()
    """Shown as it is stored, such as a Dice or correlation coefficient."""


_INTERFACES = ("ve", "dej", "pd")
_FRACTIONS = (
    "accuracy",
    *(f"{subset}_accuracy" for subset in ("sc", *_INTERFACES, "worst_stack")),
    "interval_coverage",
    "declined_share",
    *(
        f"{prefix}{name}{suffix}"
        for prefix in ("", "patch_")
        for name in ("sensitivity", "specificity")
        for suffix in ("", "_min", "_max")
    ),
    "real_boxes_found",
    "real_boxes_clean",
    "real_boxes_shape_agreement",
    "pattern_agreement",
    "pattern_uncertain",
    *(
        f"pattern_recall_{pattern}"
        for pattern in ("none", "dotted", "linear", "branching", "polymorphous")
    ),
    "poor_outlines",
    "poor_outlines_withheld",
    "good_outlines_withheld",
    "lesion_free_specificity",
    "external_poor_outlines",
    "external_poor_outlines_withheld",
    "external_good_outlines_withheld",
)
_LENGTHS = (
    *(f"{name}_error_um" for name in (*_INTERFACES, "mean_interface", "surface")),
    *(f"{name}_error_sd_um" for name in (*_INTERFACES, "interface")),
)
_UNITS = dict.fromkeys(_FRACTIONS, MetricUnit.FRACTION) | dict.fromkeys(
    _LENGTHS, MetricUnit.MICROMETRE
)


def get_metric_unit(key: str) -> MetricUnit:
    """Return the unit of a key of `Evaluation.figures`. A key that is not listed is a NUMBER."""
    return _UNITS.get(key, MetricUnit.NUMBER)
