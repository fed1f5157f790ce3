"""The ordered estimator's classifiers and their calibration."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from models.strata.features.depth_profile import build_context_features
from models.strata.inference.anomaly_detection import Thresholds
from models.strata.inference.decoding import compute_ordered_posterior
from models.strata.inference.mlp import Network, sigmoid

_CERTAIN_LOGIT = 30.0
_CARD_KEYS = {
    "max_novelty_score": "most_strangeness",
    "max_order_violation": "most_disorder",
    "anomaly_thresholds": "intrusion_limits",
    "checks_reversal": "checks_relapse",
}
"""The keys under which cards store these fields. A bundle's hash covers them."""


class Calibration(BaseModel):
    """Parameters fitted on out-of-fold predictions."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_by_name=True,
        alias_generator=lambda name: _CARD_KEYS.get(name, name),
    )

    finds_surface: bool
    """False if too few training stacks had an annotated surface."""
    evidence_per_um: float
    """The weight of the sections' logits in decoding, which allows for their correlation."""
    interval_widths: tuple[float | None, float | None, float | None]
    """For each depth, in standard deviations. None if there were too few cases."""
    max_novelty_score: float
    max_order_violation: float
    anomaly_thresholds: tuple[Thresholds, ...] = ()
    """For each anomaly type. Empty if the model has no anomaly network."""
    checks_reversal: bool = False
    """Set by the bundles of release 0.1.0; see the `legacy` module."""


@dataclass(frozen=True)
class InterfaceClassifiers:
    """Networks whose four logits are for lying at or below the surface and each interface."""

    section_network: Network
    """Takes one section, so its output is not biased towards anatomical order."""
    context_network: Network
    calibration: Calibration
    anomaly_network: Network | None = None
    """Has one logit for each anomaly type instead."""

    def predict_proba(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the probabilities of `section_network`, of shape (sections, 4)."""
        return sigmoid(self._override_surface(self.section_network(features)))

    def compute_posterior(
        self, features: NDArray[np.float32], depths_um: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Return the distribution of each interface's index, of shape (4, sections + 1)."""
        weight = self.calibration.evidence_per_um * float(np.median(np.diff(depths_um)))
        logits = self.context_network(build_context_features(features, depths_um))
        return compute_ordered_posterior(self._override_surface(logits * np.float32(weight)))

    def _override_surface(self, logits: NDArray[np.float32]) -> NDArray[np.float32]:
        """Put every section below the surface, if the model cannot locate the surface."""
        if not self.calibration.finds_surface:
            logits[..., 0] = _CERTAIN_LOGIT
        return logits
