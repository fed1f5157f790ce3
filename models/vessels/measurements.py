"""Named vessel measurements, in millimetres if the pixel size is known and otherwise in pixels."""

from collections.abc import Iterator

from models.findings import Classification
from models.measurement import Measurement, Unit
from models.vessels.lesion_vessels import LesionVessels
from models.vessels.morphometry import VesselMorphometry

NONE_DETECTED = "none detected"
NONE_DETECTED_IN_PART = "none in the assessable part"


def build_area_measurements(
    vessel_px: int, skin_px: float, pixel_um: float | None, empty_remark: str = NONE_DETECTED
) -> Iterator[Measurement]:
    """Yield the vessel area and its percentage of the skin. Areas are in source pixels."""
    remark = "" if vessel_px else empty_remark
    name = "Vessel area, whole field"
    if pixel_um is None:
        yield Measurement("vessel_area_px", name, vessel_px, Unit.PIXELS, remark=remark)
    else:
        area_mm2 = _round_significant(vessel_px * (pixel_um / 1000) ** 2)
        yield Measurement("vessel_area_mm2", name, area_mm2, Unit.SQUARE_MILLIMETRE, remark=remark)
    yield Measurement(
        "vessel_share_percent",
        "Vessel share of visible skin, whole field",
        _round_significant(100 * vessel_px / skin_px),
        Unit.PERCENT,
        remark=remark,
    )


def build_shape_measurements(
    morphometry: VesselMorphometry | None,
    source_px: float,
    pixel_um: float | None,
    reported: bool,
    empty_remark: str = NONE_DETECTED,
) -> Iterator[Measurement]:
    """Yield the measurements of `morphometry`, which is None for an empty mask.

    `source_px` is the size of one pixel of `morphometry`, in source pixels.
    """

    def build_measurement(key: str, name: str, value: float | None, unit: Unit) -> Measurement:
        remark = empty_remark if morphometry is None else "only dots" if value is None else ""
        if value is not None and unit is not Unit.COUNT:
            value = _round_significant(value)
        return Measurement(key, name, value, unit, remark=remark, reported=reported)

    def build_length(key: str, name: str, pixels: float | None) -> Measurement:
        if pixel_um is None:
            return build_measurement(f"{key}_px", name, pixels and pixels * source_px, Unit.PIXELS)
        millimetres = pixels and pixels * source_px * pixel_um / 1000
        return build_measurement(f"{key}_mm", name, millimetres, Unit.MILLIMETRE)

    yield build_measurement(
        "vessel_count", "Number of vessels", morphometry.count if morphometry else 0, Unit.COUNT
    )
    yield build_length(
        "vessel_length", "Total vessel length", morphometry.length_px if morphometry else None
    )
    yield build_length(
        "mean_calibre", "Mean vessel calibre", morphometry.mean_calibre_px if morphometry else None
    )
    max_calibre_px = morphometry.max_calibre_px if morphometry else None
    yield build_length("largest_calibre", "Largest vessel calibre", max_calibre_px)
    branch_point_count = morphometry.branch_points if morphometry else None
    yield build_measurement(
        "branch_point_count", "Number of vessel branch points", branch_point_count, Unit.COUNT
    )
    tortuosity = morphometry.tortuosity if morphometry else None
    yield build_measurement(
        "tortuosity_ratio", "Vessel tortuosity, arc to chord", tortuosity, Unit.RATIO
    )


def build_lesion_measurements(lesion_vessels: LesionVessels) -> Iterator[Measurement]:
    """Yield the vessel share of the lesion, then that of the surrounding skin."""
    regions = (
        ("lesion", "the lesion", lesion_vessels.lesion_share_percent),
        ("surrounding", "the surrounding skin", lesion_vessels.surrounding_share_percent),
    )
    for prefix, region, percent in regions:
        yield Measurement(
            f"{prefix}_vessel_share_percent",
            f"Vessel share of {region}",
            None if percent is None else _round_significant(percent),
            Unit.PERCENT,
            remark="not visible" if percent is None else "" if percent else NONE_DETECTED,
        )


def build_lesion_classifications(
    lesion_vessels: LesionVessels, reported: bool
) -> Iterator[Classification]:
    """Yield the pattern, distribution and checklist comparison, where they are defined."""
    for key, name, value in (
        ("vessel_pattern", "Vessel pattern of the lesion", lesion_vessels.pattern),
        ("vessel_distribution", "Vessel distribution in the lesion", lesion_vessels.distribution),
        (
            "atypical_vessels",
            "Seven-point checklist's description of atypical vessels",
            lesion_vessels.atypical_vessels,
        ),
    ):
        if value is not None:
            yield Classification(key, name, value.value, reported)


def _round_significant(value: float) -> float:
    """Round to three significant digits, so that a small value never becomes 0."""
    return float(f"{value:.3g}")
