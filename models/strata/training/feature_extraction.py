"""Extraction of depth profiles from the training stacks, each of which is loaded once."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.extmath import randomized_svd

from models.strata.features.depth_profile import DepthProfile
from models.strata.features.encoder import normalise_histograms
from models.strata.features.multiscale import MultiscaleEncoder
from models.strata.features.pca import HistogramPca, compute_section_features, standardise_counts
from models.strata.inference.decoding import build_interface_mask
from models.strata.preprocessing import Layout, map_in_threads
from models.strata.quality import Image
from models.strata.training.dataset import AnnotatedStack
from models.strata.training.folds import split_into_folds

_MAX_COMPONENTS = (32, 16, 16)
"""For each scale."""
_MAX_PCA_SECTIONS = 3000
_MIN_NOVELTY_THRESHOLD = 0.025
"""Single sections of normal skin reach 0.016 because of sampling noise alone."""
_NOVELTY_MARGIN = 2.0


@dataclass(frozen=True)
class EncodedStack:
    """A training stack. `encode_images` replaces its images with their counts, to save memory."""

    example: AnnotatedStack
    layout: Layout
    images: list[Image]
    counts: list[list[NDArray[np.uint16]]] = field(default_factory=list)
    """For each usable section and scale: (quarters, words)."""

    @property
    def strata(self) -> NDArray[np.intp]:
        """The 0-based annotated stratum of each usable section."""
        section_count = self.layout.shape[0]
        interface_indices = self.example.get_interface_indices(section_count)[1:]
        strata = build_interface_mask(interface_indices, section_count).sum(axis=1)
        return np.asarray(strata[self.layout.usable_indices])

    def encode_images(self, encoder: MultiscaleEncoder, threads: int) -> NDArray[np.float32]:
        """Fill `counts`, clear `images`, and return histograms of (sections, rotations, words)."""
        encoded = map_in_threads(encoder.count_words, self.images, threads)
        by_rotation, by_quarter = zip(*encoded, strict=True)
        self.counts.extend(list(map(_scale_to_uint16, section)) for section in by_quarter)
        self.images.clear()
        return normalise_histograms(np.array(by_rotation))

    def build_profile(self, pcas: Sequence[HistogramPca]) -> DepthProfile:
        """Project the counts of the first `len(pcas)` scales."""
        sections = [compute_section_features(pcas, counts[: len(pcas)]) for counts in self.counts]
        return DepthProfile.from_sections(self.layout, sections)


def fit_pca(
    counts: Sequence[NDArray[np.uint16]], component_count: int, rng: np.random.Generator
) -> HistogramPca:
    """Fit a randomised PCA to a sample of sections, each with counts of (quarters, words)."""
    sample = rng.permutation(len(counts))[:_MAX_PCA_SECTIONS]
    totals = np.array([counts[index].sum(axis=0, dtype=np.float32) for index in sample])
    mean = (totals / totals.sum(axis=1, keepdims=True)).mean(axis=0)
    _, singular_values, axes = randomized_svd(
        standardise_counts(totals, mean),
        component_count,
        n_oversamples=component_count,
        n_iter=4,
        random_state=int(rng.integers(2**32)),
    )
    deviations = singular_values / len(totals) ** 0.5 + np.float32(1e-6)
    # Rounded as in the bundle, so that the classifiers are trained on the features they will get.
    axes = axes.astype(np.float16).astype(np.float32, order="C")
    return HistogramPca(mean, axes, 2 / np.sqrt(deviations * deviations[0]))


def fit_pcas(
    stacks: Sequence[EncodedStack],
    rng: np.random.Generator,
    scale_count: int = len(_MAX_COMPONENTS),
) -> list[HistogramPca]:
    """Fit one PCA for each scale. Fewer stacks get fewer components, to avoid overfitting."""
    return [
        fit_pca(
            [counts[scale] for stack in stacks for counts in stack.counts],
            min(6 + len(stacks) // 4, max_components),
            rng,
        )
        for scale, max_components in enumerate(_MAX_COMPONENTS[:scale_count])
    ]


def fit_novelty_threshold(stacks: Sequence[EncodedStack], rng: np.random.Generator) -> float:
    """Return a multiple of the 98th percentile of two-fold cross-validated novelty scores."""
    scores = []
    for training, validation in split_into_folds([stack.example.subject for stack in stacks], 2):
        pcas = fit_pcas([stacks[index] for index in training], rng, scale_count=1)
        scores += [stacks[index].build_profile(pcas).novelty_score for index in validation]
    return round(max(_NOVELTY_MARGIN * float(np.quantile(scores, 0.98)), _MIN_NOVELTY_THRESHOLD), 4)


def _scale_to_uint16(counts: NDArray[np.int32]) -> NDArray[np.uint16]:
    """Divide the counts so that they fit in 16 bits. Only their ratios are used."""
    return np.asarray(counts // (1 + counts.max() // 2**16), np.uint16)
