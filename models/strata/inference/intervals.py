"""Conformal 90% intervals: the posterior's standard deviation times a calibrated width."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

COVERAGE = 0.9
MIN_CALIBRATION_CASES = 20


def compute_moments_um(
    posterior: NDArray[np.float64], edges_um: NDArray[np.float64], from_surface: bool
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the mean and the standard deviation of each of the three interface depths.

    The deviation includes the uncertainty of the surface, and of the position between two sections.
    """
    means = posterior @ edges_um
    steps_um = np.diff(edges_um, prepend=2 * edges_um[0] - edges_um[1])
    variances = posterior @ (edges_um**2 + steps_um**2 / 12) - means**2
    return means[1:] - from_surface * means[0], np.sqrt(variances[1:] + from_surface * variances[0])


def compute_conformal_width(z_scores: Sequence[float]) -> float | None:
    """Return the conformal quantile of absolute z-scores, or None if there are too few."""
    if len(z_scores) < MIN_CALIBRATION_CASES:
        return None
    return round(float(sorted(z_scores)[math.ceil(COVERAGE * (len(z_scores) + 1)) - 1]), 3)


def build_interval(value_um: float, mean_um: float, half_width_um: float) -> tuple[float, float]:
    """Return the interval around `mean_um`, clipped at 0 and extended to include `value_um`."""
    low, high = max(mean_um - half_width_um, 0), mean_um + half_width_um
    return round(float(min(low, value_um)), 1), round(float(max(high, value_um)), 1)
