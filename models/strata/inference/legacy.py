"""The order check of release 0.1.0, whose bundles have no anomaly network."""

import numpy as np
from numpy.typing import NDArray

from models.strata.features.depth_profile import DepthProfile, smooth_over_depth
from models.strata.inference.classifiers import InterfaceClassifiers
from models.strata.inference.consistency_checks import (
    TRANSITION_UM,
    compute_drops,
    compute_smoothing_um,
)
from models.strata.inference.decoding import compute_edges_um

_REVERSAL_WEIGHT = 4.0
"""Above 1, because normal skin almost never shows a reversal."""


def compute_reversal_score(
    profile: DepthProfile, classifiers: InterfaceClassifiers, interface_indices: NDArray[np.intp]
) -> float:
    """Score the reappearance of epidermis or stratum corneum below the top of the junction.

    The score is on the scale of `compute_order_violation`.
    """
    depths_um, tops_um = profile.depths_um, compute_edges_um(profile.depths_um)[interface_indices]
    is_deep = depths_um >= max(tops_um[2] - TRANSITION_UM / 2, tops_um[1] + TRANSITION_UM)
    probabilities = smooth_over_depth(
        classifiers.predict_proba(profile.features)[:, 1:3],
        depths_um,
        0,
        compute_smoothing_um(profile),
    )
    return float(
        _REVERSAL_WEIGHT * compute_drops(probabilities[is_deep]).max(initial=0) / profile.noise**2
    )
