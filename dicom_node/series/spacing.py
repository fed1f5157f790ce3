"""Resolves pixel size and depth step: from the header if plausible, else from the fallback."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from dicom_node.series.sources import FallbackSpacing, SpacingOrigin
from models.errors import InputDeclinedError, JobHeldError
from models.images import WORKING_SIZE_PX


@dataclass(frozen=True)
class ValidRange:
    """Outside this range a value is a placeholder (1 mm, 96 dpi) or in the wrong unit."""

    name: str
    setting: str
    min_um: float
    max_um: float

    def __contains__(self, value_um: float) -> bool:
        return self.min_um <= value_um <= self.max_um


SECTION_PIXEL_RANGE = ValidRange("pixel size", "pixel_um", 0.1, 8)
STEP_RANGE = ValidRange("depth step", "step_um", 0.1, 30)
PHOTOGRAPH_PIXEL_RANGE = ValidRange("pixel size", "pixel_um", 0.2, 80)
PHOTOGRAPH_FIELD_UM = (1_500, 60_000)
"""The long side of what a dermatoscope shows."""
_MAX_ASPECT = 1.01


@dataclass(frozen=True)
class ResolvedSpacing:
    """A pixel size or depth step."""

    um: float
    note: str
    """A sentence on where it came from."""


def resolve_spacing(
    valid_range: ValidRange,
    header_um: float | None,
    fallback_um: float | None,
    origin: SpacingOrigin,
) -> ResolvedSpacing:
    """Return the first plausible of `header_um` and `fallback_um`. Raises JobHeldError."""
    name = valid_range.name
    if header_um is not None and header_um in valid_range:
        return ResolvedSpacing(
            header_um, f"{name.capitalize()} {header_um:.4g} µm, from the header."
        )
    if fallback_um is None:
        cause = f"The images have no {name}"
        if header_um is not None:
            cause = f"The header's {name} of {header_um:.4g} µm is not plausible"
        raise JobHeldError(f"{cause}. {_describe_remedy(valid_range.setting, origin)}")
    if fallback_um not in valid_range:
        raise JobHeldError(
            f"The {name} from the {origin}, {fallback_um:.4g} µm, is not plausible: "
            f"it must be {valid_range.min_um:.3g} to {valid_range.max_um:.3g} µm."
        )
    note = f"{name.capitalize()} {fallback_um:.4g} µm, from the {origin}"
    return ResolvedSpacing(fallback_um, f"{note}{_describe_rejected_value(header_um)}.")


def resolve_stack_spacing[Depths](
    spacing_um: tuple[float, ...], fallback: FallbackSpacing, find_depths: Callable[[], Depths]
) -> tuple[ResolvedSpacing, Depths]:
    """Return the pixel size and the depths. If both are missing, one JobHeldError names both."""
    try:
        pixel = _resolve_section_pixel(spacing_um, fallback)
    except JobHeldError as pixel_error:
        try:
            find_depths()
        except JobHeldError as step_error:
            raise JobHeldError(f"{pixel_error} {step_error}") from None
        raise
    return pixel, find_depths()


def _resolve_section_pixel(
    spacing_um: tuple[float, ...], fallback: FallbackSpacing
) -> ResolvedSpacing:
    """`spacing_um` is the header's, between rows and between columns, or empty."""
    if not _is_square(spacing_um) and all(side in SECTION_PIXEL_RANGE for side in spacing_um):
        raise InputDeclinedError("The pixels are not square, so the skin's texture is distorted.")
    header_um = next((side for side in spacing_um if side not in SECTION_PIXEL_RANGE), None)
    if header_um is None and spacing_um:
        header_um = spacing_um[0]
    return resolve_spacing(SECTION_PIXEL_RANGE, header_um, fallback.pixel_um, fallback.origin)


def resolve_photograph_pixel(
    spacing_um: tuple[float, ...], shape: tuple[int, int], fallback: FallbackSpacing
) -> tuple[float | None, str]:
    """Return the pixel size in µm, or None if it is unknown, and a sentence on its origin."""
    min_field_um, max_field_um = PHOTOGRAPH_FIELD_UM
    valid_range = replace(
        PHOTOGRAPH_PIXEL_RANGE,
        min_um=max(PHOTOGRAPH_PIXEL_RANGE.min_um, min_field_um / max(*shape, WORKING_SIZE_PX)),
        max_um=min(PHOTOGRAPH_PIXEL_RANGE.max_um, max_field_um / max(shape)),
    )
    header_um = spacing_um[0] if spacing_um else None
    if not _is_square(spacing_um):
        return None, "The header's pixels are not square, so sizes are in pixels."
    if fallback.pixel_um is None and (header_um is None or header_um not in valid_range):
        remark = _describe_rejected_value(header_um)
        return None, f"The pixel size is unknown, so sizes are in pixels{remark}."
    pixel = resolve_spacing(valid_range, header_um, fallback.pixel_um, fallback.origin)
    return pixel.um, pixel.note


def _describe_remedy(setting: str, origin: SpacingOrigin) -> str:
    if origin is SpacingOrigin.SETTINGS:
        return f"Set {setting} for this device in the settings."
    option = f"--{setting.replace('_', '-')}"
    return f"Give it with {option}, or in a manifest's {setting} column."


def _is_square(spacing_um: tuple[float, ...]) -> bool:
    return not spacing_um or max(spacing_um) <= _MAX_ASPECT * min(spacing_um)


def _describe_rejected_value(header_um: float | None) -> str:
    return "" if header_um is None else f" (the header's {header_um:.4g} µm is not plausible)"
