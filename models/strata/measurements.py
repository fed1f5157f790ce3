"""Conversion of interface indices to the reported depths and thicknesses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from models.measurement import Measurement, Unit
from models.strata.findings import INTERFACE_STRATA, DepthOrigin, MissingReason, get_depth_key
from models.strata.preprocessing import MAX_STEP_UM
from models.strata.stratum import Stratum

_MISSING_TOP_REMARKS = {
    MissingReason.NOT_REACHED: MissingReason.NOT_REACHED.value,
    MissingReason.SURFACE_NOT_SEEN: MissingReason.SURFACE_NOT_SEEN.value,
    MissingReason.ABOVE_STACK: "begins above the first section",
    MissingReason.IN_GAP: "begins where sections are missing",
}
_MISSING_BOTTOM_REMARKS = {
    MissingReason.NOT_REACHED: "its end was not reached",
    MissingReason.IN_GAP: "ends where sections are missing",
}


@dataclass(frozen=True)
class Boundary:
    """The top of a stratum, on the first section that shows it."""

    depth_um: float | None
    """From the origin. None if there is a `missing_reason`."""
    section: int = 0
    missing_reason: MissingReason | None = None
    interval: tuple[float, float] | None = None


def locate_boundaries(
    interface_indices: NDArray[np.intp], depths_um: NDArray[np.float64], sections: NDArray[np.intp]
) -> tuple[list[Boundary], DepthOrigin]:
    """Return the tops of the four strata, and the origin of their depths.

    `interface_indices` index the usable sections, whose depths are `depths_um` and whose indices in
    the whole stack are `sections`.
    """

    def locate_top(index: int, origin_um: float) -> Boundary:
        if index == 0:
            return Boundary(None, missing_reason=MissingReason.ABOVE_STACK)
        if index == len(depths_um):
            return Boundary(None, missing_reason=MissingReason.NOT_REACHED)
        if depths_um[index] - depths_um[index - 1] > MAX_STEP_UM + 0.01:
            return Boundary(None, int(sections[index]), MissingReason.IN_GAP)
        return Boundary(round(float(depths_um[index] - origin_um), 1), int(sections[index]))

    if (surface := locate_top(interface_indices[0], 0)).depth_um is None:
        surface = replace(surface, missing_reason=MissingReason.SURFACE_NOT_SEEN)
        tops = [locate_top(index, 0) for index in interface_indices[1:]]
        return [surface, *tops], DepthOrigin.FIRST_SECTION
    surface_um = depths_um[interface_indices[0]]
    return [locate_top(index, surface_um) for index in interface_indices], DepthOrigin.SURFACE


def shift_boundary(top: Boundary, offset_um: float) -> Boundary:
    """Add `offset_um` to the depth and to its interval, which stays at or below the origin."""
    if top.depth_um is None:
        return top
    interval = None
    if top.interval:
        low_um, high_um = (round(max(end_um + offset_um, 0.0), 1) for end_um in top.interval)
        interval = low_um, high_um
    return replace(top, depth_um=round(top.depth_um + offset_um, 1), interval=interval)


def build_measurements(tops: Sequence[Boundary], origin: DepthOrigin) -> tuple[Measurement, ...]:
    """Build three depths and then three thicknesses from the tops of the four strata."""
    depths = [
        Measurement(
            get_depth_key(stratum, origin),
            f"{stratum.title} depth from {origin}",
            top.depth_um,
            Unit.MICROMETRE,
            top.interval,
            str(top.missing_reason or ""),
            top.section,
        )
        for stratum, top in zip(INTERFACE_STRATA, tops[1:], strict=True)
    ]
    return (*depths, *map(_build_thickness, Stratum, tops, tops[1:], strict=False))


def _build_thickness(stratum: Stratum, top: Boundary, bottom: Boundary) -> Measurement:
    value, remark = None, ""
    if top.depth_um is not None and bottom.depth_um is not None:
        value = round(bottom.depth_um - top.depth_um, 1)
    elif top.missing_reason:
        remark = _MISSING_TOP_REMARKS[top.missing_reason]
    elif bottom.missing_reason:
        remark = _MISSING_BOTTOM_REMARKS[bottom.missing_reason]
    key, name = f"{stratum.initials.lower()}_thickness_um", f"{stratum.title} thickness"
    return Measurement(key, name, value, Unit.MICROMETRE, None, remark, bottom.section)
