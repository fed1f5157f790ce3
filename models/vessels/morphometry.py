"""Morphometry of a vessel mask, in pixels of that mask."""

from dataclasses import dataclass

import cv2
import numpy as np

from models.dermoscopy.image_ops import Mask
from models.vessels.skeleton import extract_branches, find_junctions

_MAX_DOT_ELONGATION = 2
"""Length over width."""


@dataclass(frozen=True)
class VesselMorphometry:
    """A vessel is a connected component: two that cross are one, with a branch point."""

    count: int
    length_px: float
    """Along the centre lines, from tip to tip. A dot adds its diameter."""
    mean_calibre_px: float
    """Weighted by length."""
    max_calibre_px: float
    branch_points: int
    tortuosity: float | None
    """Total branch length over total chord length. None if there are only dots."""


def compute_morphometry(mask: Mask) -> VesselMorphometry | None:
    """Measure the vessels of a (rows, columns) `mask`. Return None if it is empty."""
    if not mask.any():
        return None
    padded = np.pad(mask, 1).astype(np.uint8)
    count, labels, stats, _ = cv2.connectedComponentsWithStats(padded)
    radius_px = np.asarray(
        cv2.distanceTransform(padded, cv2.DIST_L2, cv2.DIST_MASK_PRECISE), np.float32
    )
    branches = extract_branches(padded > 0, radius_px)
    vessel_indices = np.array([labels[branch.pixels[0]] - 1 for branch in branches], int)
    areas = stats[1:, cv2.CC_STAT_AREA]

    # The diameter of a disc of equal area is a lower bound of the length.
    branch_lengths = [
        branch.length_px + branch.compute_tip_extension_px(radius_px) for branch in branches
    ]
    diameters = np.sqrt(4 * areas / np.pi)
    lengths = np.maximum(np.bincount(vessel_indices, branch_lengths, count - 1), diameters)
    # Solve for the width of a round-capped line with this length and area.
    cap_factor = 1 - np.pi / 4
    calibres = (lengths - np.sqrt(lengths**2 - 4 * cap_factor * areas)) / (2 * cap_factor)

    is_dot = lengths < _MAX_DOT_ELONGATION * calibres
    lengths[is_dot] = calibres[is_dot] = diameters[is_dot]
    junction_vessels = np.array(
        [labels[junction] - 1 for junction in find_junctions(branches, radius_px)], int
    )
    junction_counts = np.bincount(junction_vessels, minlength=count - 1) * ~is_dot
    lines = [
        branch
        for branch, vessel in zip(branches, vessel_indices, strict=True)
        if not is_dot[vessel] and branch.chord_px > 0
    ]
    chords_px = sum(branch.chord_px for branch in lines)
    return VesselMorphometry(
        count=count - 1,
        length_px=float(lengths.sum()),
        mean_calibre_px=float(np.average(calibres, weights=lengths)),
        max_calibre_px=max(2 * float(radius_px.max()) - 1, float(calibres.max())),
        branch_points=int(junction_counts.sum()),
        tortuosity=sum(branch.length_px for branch in lines) / chords_px if lines else None,
    )
