"""Synthetic anomalies and thresholds for the anomaly network, which is trained without lesions.

Features are linear in the word frequencies, so a blend of two depths of a normal stack has the
features of a plaque of one tissue inside the other.
"""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from models.strata.features.depth_profile import DepthProfile
from models.strata.inference.anomaly_detection import Thresholds
from models.strata.inference.decoding import compute_edges_um

_AREA_FRACTION_RANGE = (0.4, 1.0)
_HALF_THICKNESS_UM = (6.0, 12.0)
_TRANSITION_UM = 10.0
_FALSE_POSITIVE_RATES = (0.02, 0.001)
"""The fractions of normal stacks that get a note, and that are declined, for each anomaly type."""


class AnomalyType(IntEnum):
    """The outputs of the anomaly network."""

    EPIDERMIS_BELOW = 0
    """Honeycomb in or under the lower half of the junction."""
    DERMIS_ABOVE = 1
    """Tissue without cells, which looks like dermis, above the last of the epidermis."""


def synthesise_anomaly(
    profile: DepthProfile,
    interface_indices: NDArray[np.intp],
    anomaly_type: AnomalyType,
    rng: np.random.Generator,
) -> tuple[NDArray[np.float32], NDArray[np.bool_]] | None:
    """Blend a plaque into the features, and return them with a mask of the sections it fills.

    Returns None if the stack has no depth range for this `anomaly_type`.
    """
    features, depths_um = profile.features, profile.depths_um
    *_, junction_um, dermis_um = compute_edges_um(depths_um)[interface_indices]
    half_um = rng.uniform(*_HALF_THICKNESS_UM)
    if anomaly_type is AnomalyType.EPIDERMIS_BELOW:
        source_range = np.arange(
            (interface_indices[1] + interface_indices[2]) // 2, np.sum(depths_um < junction_um + 3)
        )
        top_um, bottom_um = (junction_um + dermis_um) / 2 + 6, min(dermis_um + 25, depths_um[-1])
    else:
        source_range = np.arange(interface_indices[3], len(features))
        top_um, bottom_um = max(junction_um - 4, depths_um[0]), dermis_um - half_um - 2
    if len(source_range) < 2 or top_um >= bottom_um:
        return None
    offsets_um = depths_um - rng.uniform(top_um, bottom_um)
    weights = np.clip((half_um - np.abs(offsets_um)) / _TRANSITION_UM + 0.5, 0, 1)
    source_indices = np.searchsorted(
        depths_um, depths_um[rng.choice(source_range)] + offsets_um / 3
    )
    source_indices = source_indices.clip(source_range[0], source_range[-1])
    blend = features + rng.uniform(*_AREA_FRACTION_RANGE) * weights[:, None] * (
        features[source_indices] - features
    )
    displacement = (np.arange(len(features)) - source_indices) * (
        1 if anomaly_type is AnomalyType.EPIDERMIS_BELOW else -1
    )
    return blend.astype(np.float32), (weights > 0.66) & (displacement > 0)


def fit_thresholds(normal_scores: NDArray[np.floating]) -> Thresholds:
    """Return Student's t prediction bounds on one anomaly type's out-of-fold scores."""
    count = len(normal_scores)
    spread = normal_scores.std(ddof=1) * np.sqrt(1 + 1 / count)
    note, decline = normal_scores.mean() - spread * stdtrit(count - 1, _FALSE_POSITIVE_RATES)
    # A stack is never declined at a negative logit, where a plaque is the less likely class.
    return round(float(note), 3), round(max(float(decline), 0.0), 3)
