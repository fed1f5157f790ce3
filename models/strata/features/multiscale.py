"""Visual words at three scales: the paper's, which shows cells, and two that show papillae."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from models.strata.features.encoder import Encoder
from models.strata.features.vocabulary import Vocabulary, learn_vocabulary, sample_patches
from models.strata.quality import Image

COARSE_SCALE_COUNT = 2
"""Scales besides the paper's, each at half the resolution of the one before."""
_LEVELS, _SPLITS = 2, 18
_PATCH_COUNT = 50_000
_MAX_SECTIONS = 2000


class MultiscaleEncoder:
    """One encoder for each scale, finest first."""

    def __init__(self, vocabularies: Sequence[Vocabulary]) -> None:
        self._encoders = [Encoder(vocabulary) for vocabulary in vocabularies]

    def count_words(self, image: Image) -> tuple[NDArray[np.int32], list[NDArray[np.int32]]]:
        """Return the finest scale's (rotations, words) and each scale's (quarters, words)."""
        counts = [self._encoders[0].count_words(image)]
        for encoder in self._encoders[1:]:
            counts.append(encoder.count_words(image := _halve_resolution(image)))
        by_quarter = [scale_counts.sum(axis=0, dtype=np.int32) for scale_counts in counts]
        return counts[0].sum(axis=1, dtype=np.int32), by_quarter


def learn_coarse_vocabularies(
    images: Sequence[Image], rng: np.random.Generator
) -> list[Vocabulary]:
    """Learn a vocabulary for each coarse scale, from a random sample of `images`."""
    vocabularies = []
    images = [images[index] for index in rng.permutation(len(images))[:_MAX_SECTIONS]]
    for _ in range(COARSE_SCALE_COUNT):
        images = [_halve_resolution(image) for image in images]
        patches = sample_patches(images, _PATCH_COUNT, rng)
        vocabularies.append(learn_vocabulary(patches, _LEVELS, _SPLITS, rng))
    return vocabularies


def _halve_resolution(image: Image) -> Image:
    rows, columns = (size // 2 for size in image.shape)
    even = image[: 2 * rows, : 2 * columns]
    return np.asarray(cv2.resize(even, (columns, rows), interpolation=cv2.INTER_AREA), np.uint8)
