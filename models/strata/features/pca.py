"""Projection of word histograms onto principal components: the ordered estimator's features."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

type SectionFeatures = tuple[NDArray[np.float32], float]
"""One section's features, of shape (quarters, components), and its novelty score."""


@dataclass(frozen=True)
class HistogramPca:
    """The principal components of the word frequencies of the training sections.

    The projection is linear in the frequencies, so a smaller field adds noise but no bias.
    """

    mean: NDArray[np.float32]
    """Each word's mean frequency."""
    axes: NDArray[np.float32]
    """(components, words), orthonormal."""
    scales: NDArray[np.float32]
    """Partial whitening, which raises weak components without amplifying their noise fully."""

    def transform(self, counts: NDArray[np.integer]) -> SectionFeatures:
        """Project counts of shape (quarters, words).

        The novelty score is the squared residual of the projection. It is estimated from the
        products of different quarters' residuals, in which their sampling noise cancels.
        """
        deviations = standardise_counts(counts, self.mean)
        components = deviations @ self.axes.T
        residuals = deviations @ deviations.T - components @ components.T
        pair_count = len(counts) * (len(counts) - 1)
        return components * self.scales, float(residuals.sum() - residuals.trace()) / pair_count


def compute_section_features(
    pcas: Sequence[HistogramPca], counts: Sequence[NDArray[np.integer]]
) -> SectionFeatures:
    """Concatenate the features of all scales.

    The novelty score is that of the finest scale, at which microscopes differ.
    """
    features, novelty_scores = zip(
        *map(HistogramPca.transform, pcas, counts, strict=True), strict=True
    )
    return np.hstack(features), novelty_scores[0]


def standardise_counts(
    counts: NDArray[np.number], mean: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return each word's frequency minus `mean`, in units of its sampling noise (chi-square)."""
    frequencies = counts.astype(np.float32)
    frequencies /= frequencies.sum(axis=1, keepdims=True)
    frequencies -= mean
    frequencies /= np.sqrt(mean + np.float32(0.1 / len(mean)))
    return frequencies
