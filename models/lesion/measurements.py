"""A lesion's morphometry as named measurements, in the units that the scale allows."""

from dataclasses import replace

from models.lesion.morphometry import Morphometry
from models.measurement import Measurement, Unit


def build_measurements(
    morphometry: Morphometry, pixel_um: float | None, is_cut_off: bool
) -> tuple[Measurement, ...]:
    """Return the measurements. Each diameter has its end points as its `line`.

    Sizes are in pixels if `pixel_um` is None. A lesion that is cut off has only its area and its
    longest diameter, under keys of their own: no other figure of a part bounds that of the whole.
    """
    key_suffix, name_suffix = ("_lower_bound", ", lower bound") if is_cut_off else ("", "")

    def build_size(key: str, name: str, value_px: float, dimension: int) -> Measurement:
        if pixel_um is None:
            unit_suffix, unit, value = "px", Unit.PIXELS, value_px
        else:
            unit = Unit.MILLIMETRE if dimension == 1 else Unit.SQUARE_MILLIMETRE
            unit_suffix, value = unit.value, value_px * (pixel_um / 1000) ** dimension
        return Measurement(
            f"{key}{key_suffix}_{unit_suffix}", name + name_suffix, float(f"{value:.3g}"), unit
        )

    measurements = [build_size("lesion_area", "Lesion area", morphometry.area_px, 2)]
    lines = {"longest": morphometry.longest_diameter}
    if not is_cut_off:
        lines["perpendicular"] = morphometry.perpendicular_diameter
    for label, line in lines.items():
        size = build_size(f"lesion_{label}_diameter", f"Lesion {label} diameter", line.length_px, 1)
        measurements.append(replace(size, line=(line.start, line.end)))
    if not is_cut_off:
        measurements += _build_shape_measurements(morphometry)
    return tuple(measurements)


def _build_shape_measurements(morphometry: Morphometry) -> list[Measurement]:
    return [
        Measurement(
            "lesion_border_irregularity_ratio",
            "Lesion border irregularity, 1 for a circle",
            round(morphometry.border_irregularity, 2),
            Unit.RATIO,
        ),
        Measurement(
            "lesion_shape_asymmetry_percent",
            "Lesion shape asymmetry",
            round(100 * morphometry.shape_asymmetry),
            Unit.PERCENT,
        ),
        Measurement(
            "lesion_colour_asymmetry_percent",
            "Lesion colour asymmetry, share of black-to-white distance",
            round(morphometry.colour_asymmetry, 1),
            Unit.PERCENT,
        ),
    ]
