"""The vessels of one lesion: their share, pattern and distribution.

These are descriptions, not a score or a diagnosis. All functions are pure.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from models.dermoscopy.image_ops import Mask, get_shape, resize_mask
from models.vessels.segmentation import VesselSegmentation, count_shapes
from models.vessels.shapes import VesselShape

_MIN_VISIBLE_FRACTION = 0.5
"""Of the lesion. With less, its vessels are not described."""
_MIN_SURROUNDING_FRACTION = 0.02
"""Of the image. Less surrounding skin gives no share."""
_MAX_ABSENT_PERCENT = 0.3
_MIN_PATTERN_PERCENT = 0.5
"""Between `_MAX_ABSENT_PERCENT` and this vessel share, the pattern is uncertain."""
_MIN_PATTERN_PX = 100
_MIN_DOMINANT_FRACTION = 0.65
"""Of the vessel area. If no group of shapes reaches it, the pattern is polymorphous."""
_MIN_BRANCHING_FRACTION = 0.4
"""Of the linear and branching area. The end segments of a tree are linear."""
_GRID_SIZE_PX = 96
"""The long side at which a lesion's bounding box is analysed for its distribution."""
_NEIGHBOURHOOD_RADIUS = 0.25
"""Relative to the radius of a disc with the lesion's area."""
_MIN_REGULAR_COVERAGE = 0.75
_MIN_ZONE_FRACTION = 0.8
_MAX_CENTROID_OFFSET = 0.4
"""Relative to the same radius. Central or peripheral vessels surround the lesion's centroid."""


class VesselPattern(StrEnum):
    """The dominant morphology. Looped vessels count as linear."""

    NONE = "none"
    DOTTED = "dotted"
    LINEAR = "linear"
    BRANCHING = "branching"
    POLYMORPHOUS = "polymorphous"
    UNCERTAIN = "uncertain"


class VesselDistribution(StrEnum):
    """The arrangement of the vessels in the lesion."""

    REGULAR = "regular"
    CLUSTERED = "clustered"
    CENTRAL = "central"
    PERIPHERAL = "peripheral"


class AtypicalVessels(StrEnum):
    """Agreement with the seven-point checklist's description of atypical vessels.

    That is linear-irregular or dotted vessels, here required to be irregularly distributed. The
    checklist excludes vessels in regression structures, which are not detected.
    """

    FITS = "fits"
    DOES_NOT_FIT = "does-not-fit"
    UNCERTAIN = "uncertain"


@dataclass(frozen=True)
class LesionVessels:
    """The description of one lesion's vessels. Shares are percentages of visible skin."""

    lesion_share_percent: float | None
    """None if most of the lesion is not visible."""
    surrounding_share_percent: float | None
    """None if almost no skin surrounds the lesion."""
    pattern: VesselPattern | None
    """None if the network has no shape classes."""
    distribution: VesselDistribution | None
    """None if `pattern` is None, NONE or UNCERTAIN."""
    atypical_vessels: AtypicalVessels | None
    """None if `pattern` is None."""


def describe_lesion_vessels(segmentation: VesselSegmentation, lesion_mask: Mask) -> LesionVessels:
    """Describe the vessels in `lesion_mask`, which covers the photograph at any resolution."""
    lesion = resize_mask(lesion_mask, get_shape(segmentation.skin))
    vessels = segmentation.mask
    visible = segmentation.skin | vessels
    min_lesion_px = _MIN_VISIBLE_FRACTION * np.count_nonzero(lesion)
    share = _compute_share_percent(vessels, visible & lesion, min_lesion_px)
    min_surrounding_px = _MIN_SURROUNDING_FRACTION * lesion.size
    surrounding_share = _compute_share_percent(vessels, visible & ~lesion, min_surrounding_px)
    if segmentation.shape_labels is None:
        return LesionVessels(share, surrounding_share, None, None, None)
    shape_areas_px = count_shapes(segmentation.shape_labels * lesion)
    pattern = classify_pattern(shape_areas_px, share)
    distribution = None
    if pattern not in (VesselPattern.NONE, VesselPattern.UNCERTAIN):
        distribution = classify_distribution(vessels, visible & lesion)
    atypical_vessels = classify_atypical_vessels(pattern, distribution, shape_areas_px)
    return LesionVessels(share, surrounding_share, pattern, distribution, atypical_vessels)


def classify_pattern(
    shape_areas_px: Mapping[VesselShape, int], share_percent: float | None
) -> VesselPattern:
    """Name the pattern from each shape's area and the lesion's vessel share."""
    total_px = sum(shape_areas_px.values())
    if share_percent is not None and share_percent < _MAX_ABSENT_PERCENT:
        return VesselPattern.NONE
    if share_percent is None or share_percent < _MIN_PATTERN_PERCENT or total_px < _MIN_PATTERN_PX:
        return VesselPattern.UNCERTAIN
    dotted, linear, looped, branching = (shape_areas_px[shape] / total_px for shape in VesselShape)
    if dotted >= _MIN_DOMINANT_FRACTION:
        return VesselPattern.DOTTED
    if linear + branching >= _MIN_DOMINANT_FRACTION:
        is_branching = branching >= _MIN_BRANCHING_FRACTION * (linear + branching)
        return VesselPattern.BRANCHING if is_branching else VesselPattern.LINEAR
    if linear + looped >= _MIN_DOMINANT_FRACTION:
        return VesselPattern.LINEAR
    return VesselPattern.POLYMORPHOUS


def classify_distribution(vessels: Mask, lesion: Mask) -> VesselDistribution:
    """Name the arrangement of `vessels` in `lesion`. The masks have one shape and must overlap."""
    left, top, width, height = cv2.boundingRect(lesion.astype(np.uint8))
    window = np.s_[top : top + height, left : left + width]
    scale = min(_GRID_SIZE_PX / max(width, height), 1)
    size = (max(round(width * scale), 1), max(round(height * scale), 1))
    lesion_grid, density = (
        np.pad(cv2.resize(mask[window].astype(np.float32), size, interpolation=cv2.INTER_AREA), 1)
        for mask in (lesion, vessels & lesion)
    )
    is_inside = lesion_grid > 0
    radius = np.sqrt(lesion_grid.sum() / np.pi)
    weights = density[is_inside]
    depths = distance_transform_edt(is_inside)[is_inside]
    inner_fraction = np.average(depths > np.median(depths), weights=weights)
    points = np.argwhere(is_inside)
    offset = np.linalg.norm(np.average(points, axis=0, weights=weights) - points.mean(axis=0))
    if offset <= _MAX_CENTROID_OFFSET * radius and 1 - inner_fraction >= _MIN_ZONE_FRACTION:
        return VesselDistribution.PERIPHERAL
    distances = distance_transform_edt(density == 0)[is_inside]
    if np.mean(distances <= _NEIGHBOURHOOD_RADIUS * radius) >= _MIN_REGULAR_COVERAGE:
        return VesselDistribution.REGULAR
    if offset <= _MAX_CENTROID_OFFSET * radius and inner_fraction >= _MIN_ZONE_FRACTION:
        return VesselDistribution.CENTRAL
    return VesselDistribution.CLUSTERED


def classify_atypical_vessels(
    pattern: VesselPattern,
    distribution: VesselDistribution | None,
    shape_areas_px: Mapping[VesselShape, int],
) -> AtypicalVessels:
    """Compare a lesion's vessels with the description in `AtypicalVessels`."""
    if pattern is VesselPattern.UNCERTAIN:
        return AtypicalVessels.UNCERTAIN
    is_mostly_looped = shape_areas_px[VesselShape.LOOPED] > sum(shape_areas_px.values()) / 2
    if pattern in (VesselPattern.NONE, VesselPattern.BRANCHING) or is_mostly_looped:
        return AtypicalVessels.DOES_NOT_FIT
    if distribution is VesselDistribution.REGULAR:
        # A mixture of shapes is irregular in morphology, even where it is evenly spread.
        is_mixed = pattern is VesselPattern.POLYMORPHOUS
        return AtypicalVessels.UNCERTAIN if is_mixed else AtypicalVessels.DOES_NOT_FIT
    return AtypicalVessels.FITS


def _compute_share_percent(vessels: Mask, region: Mask, min_region_px: float) -> float | None:
    region_px = np.count_nonzero(region)
    if region_px < max(min_region_px, 1):
        return None
    return float(100 * np.count_nonzero(vessels & region) / region_px)
