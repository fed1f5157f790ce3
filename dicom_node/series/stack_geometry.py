"""Sorting a series' planes into stacks, and finding each section's depth."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from dicom_node.series.frame_positions import FramePosition
from dicom_node.series.sources import FallbackSpacing
from dicom_node.series.spacing import STEP_RANGE, resolve_spacing
from models.errors import InputDeclinedError

MAX_SECTION_SIDE_PX = 3000
"""A frame with a longer side is a mosaic, and is analysed alone."""
MAX_GAP_UM = 100
_MIN_SWEEP_SECTIONS = 4
_MOVIE_REASON = "The images are a movie at one depth, not a stack of depths."
_FIRST_IS_SHALLOWEST = "The first image is taken to be the shallowest."


@dataclass(frozen=True)
class Depths:
    """The ordered sections of one stack, their depths, and a sentence on the depths' origin."""

    planes: list[FramePosition]
    """Shallowest first."""
    um: tuple[float, ...]
    note: str
    is_from_surface: bool = False
    """Whether `um` are depths below the skin surface. Otherwise only their differences count."""


def group_into_stacks(planes: Sequence[FramePosition]) -> list[list[FramePosition]]:
    """Group `planes` into stacks, each in acquisition order, whatever the order of arrival."""
    ordered = sorted(
        planes,
        key=lambda plane: (plane.ordinal or 0, plane.depth_um or 0, plane.stack, plane.acquisition),
    )
    sections = [plane for plane in ordered if max(plane.decoder.shape) <= MAX_SECTION_SIDE_PX]
    mosaics = [[plane] for plane in ordered if max(plane.decoder.shape) > MAX_SECTION_SIDE_PX]
    # Some devices call every section an acquisition of its own.
    is_discriminating = [
        len(keys) < 3 or len(set(keys)) < len(keys)
        for keys in zip(*(plane.acquisition for plane in sections), strict=True)
    ]
    groups = defaultdict(list)
    for plane in sections:
        keys = [
            key
            for key, is_used in zip(plane.acquisition, is_discriminating, strict=True)
            if is_used
        ]
        groups[*plane.stack, *keys].append(plane)
    return [sweep for group in groups.values() for sweep in _split_sweeps(group)] + mosaics


def resolve_depths(planes: list[FramePosition], fallback: FallbackSpacing) -> Depths:
    """Return one stack's depths. Raises InputDeclinedError, or JobHeldError without a step."""
    if len(planes) == 1:
        return Depths(planes, (0.0,), "")
    levels = _get_levels(planes)
    if levels is None:
        if planes[0].is_time_series and planes[0].step_um is None:
            raise InputDeclinedError(_MOVIE_REASON)
        return _resolve_depths_by_step(planes, None, fallback)
    if len(set(levels)) == 1:
        raise InputDeclinedError(_MOVIE_REASON)
    if len(set(levels)) < len(levels):
        raise InputDeclinedError(
            "A depth is repeated, so it is not clear which sections form the stack."
        )

    has_depths = planes[0].depth_um is not None
    # No stack lies wholly above the skin, so depths that are all negative are really heights.
    is_upward = max(levels) <= 0 if has_depths else np.cov(_get_ordinals(planes), levels)[0, 1] < 0
    order = np.argsort(levels)[:: -1 if is_upward else 1]
    depths_um = np.array(levels)[order] * (-1 if is_upward else 1)
    planes = [planes[index] for index in order]
    steps_um = np.diff(depths_um)
    median_step_um = float(np.median(steps_um))
    if median_step_um not in STEP_RANGE:
        return _resolve_depths_by_step(planes, depths_um.tolist(), fallback)
    note = f"Depths from the header, {_format_range(steps_um.min(), steps_um.max())} µm apart."
    if not has_depths:
        depths_um -= depths_um[0]
        note += f" {_FIRST_IS_SHALLOWEST}"
    # A first depth of exactly 0 is also what a device writes that counts from the first section.
    is_absolute = not is_upward and bool(depths_um[0] != 0)
    is_from_surface = is_absolute and all(plane.is_from_surface for plane in planes)
    return Depths(planes, _check_gaps(depths_um.tolist()), note, is_from_surface)


def compute_step_indices(numbers: Sequence[float], quantity_name: str) -> tuple[list[int], float]:
    """Return how many steps each of the ascending `numbers` is from the first, and the step.

    A few skipped numbers are missing sections. Any other spacing raises InputDeclinedError.
    """
    differences = np.diff(numbers)
    unit = float(differences.min())
    if unit <= 0:
        raise InputDeclinedError(
            f"The {quantity_name} repeat, so the order of the sections is unknown."
        )
    unit = float(np.median(differences[differences < 1.5 * unit]))
    steps = np.rint(differences / unit)
    if abs(differences / unit - steps).max() > 0.15 or sum(steps > 1) > max(len(steps) / 3, 1):
        raise InputDeclinedError(
            f"The {quantity_name} are too uneven to give the sections' depths."
        )
    return [0, *np.cumsum(steps).astype(int).tolist()], unit


def compute_depths_from_steps(
    steps: Sequence[int],
    fallback: FallbackSpacing,
    header_um: float | None = None,
    *,
    has_direction: bool = False,
) -> tuple[tuple[float, ...], str]:
    """Return the depths in µm of sections `steps` below the first, and a note on their origin."""
    if len(steps) == 1:
        return (0.0,), ""
    step = resolve_spacing(STEP_RANGE, header_um, fallback.step_um, fallback.origin)
    notes = [step.note] if has_direction else [step.note, _FIRST_IS_SHALLOWEST]
    if missing := steps[-1] + 1 - len(steps):
        notes.append(f"The numbering skips {missing} of {steps[-1] + 1} sections.")
    return _check_gaps([count * step.um for count in steps]), " ".join(notes)


def _check_gaps(depths_um: Sequence[float]) -> tuple[float, ...]:
    gap_um = max((below - above for above, below in pairwise(depths_um)), default=0)
    if not gap_um <= MAX_GAP_UM:
        raise InputDeclinedError(
            f"Two neighbouring sections are {gap_um:.0f} µm apart: too far for a stack."
        )
    return tuple(round(depth, 3) + 0.0 for depth in depths_um)


def _resolve_depths_by_step(
    planes: list[FramePosition], implausible_um: list[float] | None, fallback: FallbackSpacing
) -> Depths:
    """Depths in the wrong unit still give the sections' order, and show which are missing."""
    header_steps = {plane.step_um for plane in planes}
    if len(header_steps) > 1:
        raise InputDeclinedError("The sections' headers disagree about the depth step.")
    header_um = header_steps.pop()
    if header_um is None and implausible_um:
        header_um = float(np.median(np.diff(implausible_um)))
    if implausible_um:
        steps, _ = compute_step_indices(implausible_um, "header's depths")
    else:
        steps, unit = compute_step_indices(_get_ordinals(planes), "instance numbers")
        if unit != 1:
            raise InputDeclinedError(
                "The instance numbers are not consecutive, and no image has a depth."
            )
    has_direction = planes[0].depth_um is not None
    return Depths(
        planes, *compute_depths_from_steps(steps, fallback, header_um, has_direction=has_direction)
    )


def _get_levels(planes: list[FramePosition]) -> list[float] | None:
    """Return the planes' depths in µm, or else their heights, or None if they have neither."""
    depths = [plane.depth_um for plane in planes if plane.depth_um is not None]
    if 0 < len(depths) < len(planes):
        raise InputDeclinedError(f"Only {len(depths)} of the {len(planes)} sections have a depth.")
    heights = [plane.height_um for plane in planes if plane.height_um is not None]
    is_placeholder = len(set(heights)) == 1 and planes[0].step_um is not None
    return depths or (heights if len(heights) == len(planes) and not is_placeholder else None)


def _get_ordinals(planes: list[FramePosition]) -> list[float]:
    ordinals = [plane.ordinal for plane in planes if plane.ordinal is not None]
    if len(set(ordinals)) < len(planes):
        raise InputDeclinedError(
            "The sections have no depths and their instance numbers are missing or repeat, "
            "so their order is unknown."
        )
    return ordinals


def _split_sweeps(planes: list[FramePosition]) -> list[list[FramePosition]]:
    """Where nothing labels a series' stacks, each is a sweep through much the same depths."""
    levels = _get_levels(planes) if len(planes) >= 2 * _MIN_SWEEP_SECTIONS else None
    if levels is None or len({plane.ordinal for plane in planes}) < len(planes):
        return [planes]
    starts = [0]
    for index in range(1, len(levels)):
        step = levels[index] - levels[index - 1]
        sweep_extent = levels[index - 1] - levels[starts[-1]]
        if step == 0 or step * sweep_extent < 0:
            starts.append(index)
    spans = [slice(*ends) for ends in pairwise([*starts, len(levels)])]
    for current, following in pairwise(levels[span] for span in spans):
        overlap_um = min(max(current), max(following)) - max(min(current), min(following))
        is_too_short = min(len(current), len(following)) < _MIN_SWEEP_SECTIONS
        if is_too_short or overlap_um < min(np.ptp(current), np.ptp(following)) / 2:
            return [planes]
    return [planes[span] for span in spans]


def _format_range(minimum: float, maximum: float) -> str:
    return " to ".join(dict.fromkeys([f"{minimum:.3g}", f"{maximum:.3g}"]))
