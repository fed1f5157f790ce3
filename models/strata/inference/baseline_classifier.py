"""The classifier of Hames et al., which is the baseline for the ordered estimator."""

import numpy as np
from numpy.typing import NDArray

from models.strata.inference.linear import Linear


def predict_paper_probabilities(
    classifier: Linear, histograms: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return normalised one-vs-rest probabilities from (..., rotations, words) histograms."""
    scores = 1 / (1 + np.exp(-classifier(histograms.mean(axis=-2)).clip(-60)))
    return np.asarray(scores / scores.sum(axis=-1, keepdims=True))
