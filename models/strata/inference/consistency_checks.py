"""Checks of a stack's direction, anatomical order and tilt."""

import numpy as np
from numpy.typing import NDArray

from models.strata.features.depth_profile import DepthProfile, smooth_over_depth
from models.strata.inference.classifiers import InterfaceClassifiers
from models.strata.inference.decoding import compute_edges_um

_SMOOTHING_UM = 2.5

TRANSITION_UM = 8.0
"""Down to this far into the epidermis, a mix of textures can be classified as a deeper stratum."""
_TRANSITION_DISCOUNT = 0.4
"""Subtracted from a violation that involves sections above that depth."""


def is_deepest_first(profile: DepthProfile, classifiers: InterfaceClassifiers) -> bool:
    """Return whether the expected stratum drops by over 1.2, and by over twice what it rises."""
    expected_strata = classifiers.predict_proba(profile.features)[:, 1:].sum(axis=1)
    return bool(
        compute_drops(expected_strata).max()
        > max(1.2, 2 * float(compute_drops(-expected_strata).max()))
    )


def compute_order_violation(
    profile: DepthProfile, classifiers: InterfaceClassifiers, interface_indices: NDArray[np.intp]
) -> float:
    """Score, from 0 to 1, how surely a section is above an interface that an earlier one is below.

    It uses the per-section classifier, because the decoded `interface_indices` are always in order.
    """
    probabilities, depths_um = classifiers.predict_proba(profile.features)[:, 1:], profile.depths_um
    is_deep = depths_um >= compute_edges_um(depths_um)[interface_indices[1]] + TRANSITION_UM
    smoothing_um = compute_smoothing_um(profile)
    overall_drop = (
        compute_drops(smooth_over_depth(probabilities, depths_um, 0, 1.6 * smoothing_um)).max()
        - _TRANSITION_DISCOUNT
    )
    deep_drop = compute_drops(
        smooth_over_depth(probabilities, depths_um, 0, smoothing_um)[is_deep]
    ).max(initial=0)
    return float(max(overall_drop, deep_drop) / profile.noise)


def estimate_tilt_degrees(
    profile: DepthProfile, classifiers: InterfaceClassifiers, interface_indices: NDArray[np.intp]
) -> float:
    """Estimate the tilt from the depth of the first visible interface in each quarter.

    The surface is not used, because a tilted stack seldom shows it in all quarters.
    """
    depths_um = profile.depths_um
    visible_interfaces = [k for k in (1, 2, 3) if 0 < interface_indices[k] < len(depths_um)]
    if not visible_interfaces:
        return 0.0
    posteriors = [
        classifiers.compute_posterior(quarter, depths_um)
        for quarter in profile.quarters.swapaxes(0, 1)
    ]
    interface_depths_um = (
        np.array(posteriors)[:, visible_interfaces[0]] @ compute_edges_um(depths_um)
    ).reshape(2, 2)
    slopes = [
        np.diff(interface_depths_um, axis=axis).mean() / (profile.layout.field_um[axis] / 2)
        for axis in (0, 1)
    ]
    return float(np.degrees(np.arctan(np.hypot(*slopes))))


def compute_smoothing_um(profile: DepthProfile) -> float:
    """Return the smoothing width, which grows with the sampling noise and the depth step."""
    return max(_SMOOTHING_UM * profile.noise, float(np.median(np.diff(profile.depths_um))) / 2)


def compute_drops(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return how far each value is below the running maximum along the first axis."""
    return np.asarray(np.maximum.accumulate(values) - values)
