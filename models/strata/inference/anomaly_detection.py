"""Detection of ectopic tissue, which ordered decoding would report as normal layers."""

import numpy as np
from numpy.typing import NDArray

from models.strata.features.depth_profile import (
    DepthProfile,
    build_context_features,
    smooth_over_depth,
)
from models.strata.inference.mlp import Network

type Thresholds = tuple[float, float]
"""A score above the first gives a note; one above the second declines the stack."""

_SMOOTHING_UM = 2.5
_LOGITS_PER_NOISE = 3.0
"""The increase in score that the sampling noise of a small field causes."""


def compute_anomaly_scores(profile: DepthProfile, network: Network) -> NDArray[np.float32]:
    """Return the highest logit over depth for each anomaly type."""
    logits = network(build_context_features(profile.features, profile.depths_um))
    max_logits = smooth_over_depth(logits, profile.depths_um, 0, _SMOOTHING_UM).max(axis=0)
    return np.asarray(max_logits - _LOGITS_PER_NOISE * (profile.noise - 1))
