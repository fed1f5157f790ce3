"""Dense encoding: the histogram of visual words over all patches of a section, in four rotations.

It gives the paper's histograms with less work. The highest cosine does not depend on a patch's
scale, so no variance is needed; mean removal and whitening are linear and are folded into the
centroids; and rotating those filters is equivalent to rotating the image. No patch matrix is built:
the image is stored as strips seven pixels wide, in which each patch is 49 consecutive bytes and
which fit in the CPU cache.
"""

from functools import lru_cache

import numpy as np
from numba import njit
from numpy.typing import NDArray

from models.strata.features.simd import (
    BATCH_SIZE,
    FILTER_GROUP_SIZE,
    PAIR_COUNT,
    PAIRED_BYTE_OFFSETS,
    READ_BYTES,
    find_best_filters,
)
from models.strata.features.vocabulary import PATCH_PX, Vocabulary

ROTATION_COUNT = 4


class Encoder:
    """Assigns patches to the words of one vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._filters = _quantise_filters(vocabulary)

    def count_words(self, image: NDArray[np.uint8]) -> NDArray[np.int32]:
        """Return word counts of shape (rotations, quarters, words). Quarters are in row order."""
        rows, columns = image.shape
        strips = np.empty((columns - PATCH_PX + 1) * rows * PATCH_PX + READ_BYTES, np.uint8)
        _write_strips(np.array(image, order="C"), strips)
        starts, quarters = _index_patches(rows, columns)

        tree = self._vocabulary
        counts = np.zeros((ROTATION_COUNT, 4, tree.word_count), np.int32)
        patch_starts = np.zeros((tree.level_count, len(starts) + BATCH_SIZE), np.uint32)
        patch_starts[0, : len(starts)] = starts
        best_indices = np.empty(len(starts) + BATCH_SIZE, np.uint32)
        pending = np.empty((tree.level_count * tree.split_count, 4), np.intp)
        ends = np.empty(tree.split_count, np.uintp)
        for filters, rotation_counts in zip(self._filters, counts, strict=True):
            _traverse_tree(
                strips,
                quarters,
                filters,
                rotation_counts,
                patch_starts,
                best_indices,
                pending,
                ends,
            )
        return counts


def normalise_histograms(counts: NDArray[np.integer]) -> NDArray[np.float32]:
    """Scale the counts to unit L2 norm along the last axis, as in the paper."""
    histograms = counts.astype(np.float32)
    histograms /= np.sqrt(np.vecdot(histograms, histograms))[..., None]
    return histograms


@lru_cache(maxsize=8)
def _index_patches(rows: int, columns: int) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
    """Return each patch's byte offset in the strips, and a table from offset

    4 to quarter.
    """
    height, width = rows - PATCH_PX + 1, columns - PATCH_PX + 1
    x, y = np.ogrid[:width, :height]
    starts = ((x * rows + y) * PATCH_PX).astype(np.uint32).ravel()
    quarters = np.zeros(width * rows * PATCH_PX // 4 + 1, np.uint8)
    quarters[starts // 4] = (2 * (y >= height // 2) + (x >= width // 2)).ravel()
    return starts, quarters


def _quantise_filters(vocabulary: Vocabulary) -> NDArray[np.int16]:
    """Return each rotation's and node's filters in the kernel's layout, scaled to 16 bits."""
    filters = vocabulary.centroids.astype(np.float32) @ vocabulary.whitening
    filters -= filters.mean(axis=2, keepdims=True)
    peaks = np.abs(filters).max(axis=(1, 2), keepdims=True)
    filters *= (np.iinfo(np.int16).max - PATCH_PX**2) / np.where(peaks > 0, peaks, 1)
    filters = np.rint(filters)
    filters[..., -1] -= filters.sum(axis=2)  # So that brightness cancels exactly.
    padding = -vocabulary.split_count % FILTER_GROUP_SIZE
    padded = np.pad(filters.astype(np.int16), ((0, 0), (0, padding), (0, 0)), mode="edge")
    squares = padded.reshape(-1, PATCH_PX, PATCH_PX)
    rotated = np.stack([np.rot90(squares, -turns, axes=(1, 2)) for turns in range(ROTATION_COUNT)])
    paired = np.pad(rotated.reshape(-1, PATCH_PX**2), ((0, 0), (0, 2)))[:, PAIRED_BYTE_OFFSETS]
    grouped = paired.reshape(ROTATION_COUNT, len(padded), -1, FILTER_GROUP_SIZE, PAIR_COUNT, 2)
    return np.ascontiguousarray(grouped.swapaxes(3, 4))


@njit(nogil=True, cache=True)
def _write_strips(image: NDArray[np.uint8], strips: NDArray[np.uint8]) -> None:
    rows, columns = image.shape
    for x in range(columns - PATCH_PX + 1):
        for y in range(rows):
            for dx in range(PATCH_PX):
                strips[np.uintp((x * rows + y) * PATCH_PX + dx)] = image[y, np.uintp(x + dx)]


@njit(nogil=True, cache=True)
def _traverse_tree(
    strips: NDArray[np.uint8],
    quarters: NDArray[np.uint8],
    filters: NDArray[np.int16],
    counts: NDArray[np.int32],
    patch_starts: NDArray[np.uint32],
    best_indices: NDArray[np.uint32],
    pending: NDArray[np.intp],
    ends: NDArray[np.uintp],
) -> None:
    """Traverse the tree depth first, and partition each node's patches among its children.

    A node owns patch_starts[level, start:stop], so its filters are loaded once for all of its
    patches. Unsigned indices avoid numba's check for negative ones.
    """
    split_count = len(ends)
    node, level, start, stop, pending_count = 0, 0, 0, len(best_indices) - BATCH_SIZE, 0
    while pending_count >= 0:
        node_patches, node_filters = patch_starts[level], filters[node]
        for batch in range(start, stop, BATCH_SIZE):
            find_best_filters(strips, node_patches, batch, node_filters, best_indices)  # type: ignore[call-arg]
        first_child = node * split_count + 1
        positions = range(np.uintp(start), np.uintp(stop))
        if level == len(patch_starts) - 1:
            first_word = np.uintp(first_child - len(filters))
            for i in positions:
                counts[quarters[node_patches[i] >> np.uintp(2)], first_word + best_indices[i]] += 1
        else:
            for child in range(split_count):
                ends[child] = 0
            for i in positions:
                ends[best_indices[i]] += np.uintp(1)
            for child in range(split_count):
                size, ends[child] = ends[child], start
                task = pending[pending_count]
                task[0], task[1] = first_child + child, level + 1
                task[2], task[3] = start, start + np.intp(size)
                start = task[3]
                pending_count += 1
            child_patches = patch_starts[level + 1]
            for i in positions:
                best_child = best_indices[i]
                position = ends[best_child]
                child_patches[position] = node_patches[i]
                ends[best_child] = position + np.uintp(1)
        pending_count -= 1
        task = pending[pending_count]
        node, level, start, stop = task[0], task[1], task[2], task[3]
