"""The paper's encoding, step by step in plain NumPy: the encoder's oracle and its baseline."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view


def count_words(image, vocabulary, dtype=np.float32):
    """(4, words): the counts for the image and for its three rotations."""
    whitening = vocabulary.whitening.astype(dtype)
    centroids = vocabulary.centroids.astype(dtype)
    counts = []
    for rotation_count in range(4):
        patches = sliding_window_view(
            np.rot90(image, rotation_count).astype(dtype), (7, 7)
        ).reshape(-1, 49)
        patches = patches - patches.mean(axis=1, keepdims=True)
        patches /= np.sqrt(patches.var(axis=1, keepdims=True) + 1)
        counts.append(_count_below(0, patches @ whitening, centroids))
    return np.array(counts)


def _count_below(node, patches, centroids):
    splits = centroids.shape[1]
    nearest = (patches @ centroids[node].T).argmax(axis=1)
    first_child = node * splits + 1
    if first_child >= len(centroids):
        return np.bincount(nearest, minlength=splits)
    return np.concatenate(
        [
            _count_below(first_child + child, patches[nearest == child], centroids)
            for child in range(splits)
        ]
    )
