"""The paper's dictionary of visual words: a tree of whitened 7x7 patches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

PATCH_PX = 7
VARIANCE_REGULARISER = 1.0
WHITENING_EPSILON = 0.1
RETAINED_ENERGY_FRACTION = 0.95
K_MEANS_ITERATIONS = 10


@dataclass(frozen=True)
class Vocabulary:
    """A whitening matrix and a complete tree of centroids, whose leaves are the words."""

    whitening: NDArray[np.float32]
    """(49, 49), symmetric."""
    centroids: NDArray[np.float16]
    """(nodes, splits, 49). The root is node 0, and child c of node n is node n * splits + c + 1."""

    @property
    def split_count(self) -> int:
        """The number of children of each node."""
        return int(self.centroids.shape[1])

    @property
    def word_count(self) -> int:
        """The number of leaves."""
        return len(self.centroids) * (self.split_count - 1) + 1

    @property
    def level_count(self) -> int:
        """The depth of the tree."""
        return round(math.log(self.word_count, self.split_count))


def sample_patches(
    images: Sequence[NDArray[np.uint8]], min_count: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    """Sample the same number of normalised patches from every image. Returns (patches, 49)."""
    count_per_image = -(-min_count // len(images))
    samples = []
    for image in images:
        windows = sliding_window_view(image, (PATCH_PX, PATCH_PX))
        rows, columns = (rng.integers(size, size=count_per_image) for size in windows.shape[:2])
        samples.append(windows[rows, columns].reshape(count_per_image, -1))
    patches = np.concatenate(samples).astype(np.float32)
    patches -= patches.mean(axis=1, keepdims=True)
    patches /= np.sqrt(patches.var(axis=1, keepdims=True) + VARIANCE_REGULARISER)
    return patches


def learn_vocabulary(
    patches: NDArray[np.float32], level_count: int, split_count: int, rng: np.random.Generator
) -> Vocabulary:
    """Whiten `patches` and cluster them by hierarchical spherical k-means."""
    whitening = _fit_zca_whitening(patches)
    whitened = patches @ whitening
    whitened = whitened[whitened.any(axis=1)]
    groups = [whitened / np.linalg.norm(whitened, axis=1, keepdims=True)]
    centroids = []
    for _ in range(level_count):
        parents, groups = groups, []
        for points in parents:
            centroids.append(_fit_spherical_k_means(points, split_count, rng))
            nearest = (points @ centroids[-1].T).argmax(axis=1)
            groups += [points[nearest == child] for child in range(split_count)]
    return Vocabulary(whitening, np.array(centroids, np.float16))


def _fit_zca_whitening(patches: NDArray[np.float32]) -> NDArray[np.float32]:
    energy, axes = np.linalg.eigh((patches.T @ patches).astype(np.float64) / len(patches))
    energy, axes = energy[::-1], axes[:, ::-1]
    component_count = (
        int(np.searchsorted(np.cumsum(energy), RETAINED_ENERGY_FRACTION * energy.sum())) + 1
    )
    scaled = axes[:, :component_count] / np.sqrt(energy[:component_count] + WHITENING_EPSILON)
    return np.asarray(scaled @ axes[:, :component_count].T, np.float32)


def _fit_spherical_k_means(
    points: NDArray[np.float32], cluster_count: int, rng: np.random.Generator
) -> NDArray[np.float32]:
    if len(points) == 0:
        return np.zeros((cluster_count, points.shape[1]), np.float32)
    centroids = points[rng.choice(len(points), cluster_count, replace=len(points) < cluster_count)]
    one_hot = np.eye(cluster_count, dtype=np.float32)
    for _ in range(K_MEANS_ITERATIONS):
        sums = one_hot.take((points @ centroids.T).argmax(axis=1), axis=0).T @ points
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        np.divide(sums, lengths, out=centroids, where=lengths > 0)
    return centroids
