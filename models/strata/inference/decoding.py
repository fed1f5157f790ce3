"""Decoding of the interface positions under the constraint of anatomical order.

An interface's index is the number of sections above it: 0 if the stack begins below it, and the
section count if the stack ends above it.
"""

import numpy as np
from numpy.typing import NDArray


def compute_ordered_posterior(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the distribution of each interface's index, of shape (interfaces, sections + 1).

    `logits` has shape (sections, interfaces) and is for lying at or below each interface. A
    forward-backward pass sums over all ordered placements, in time linear in the sections.
    """
    tail_sums = np.cumsum(logits[::-1], axis=0, dtype=np.float64)[::-1].T
    scores = np.pad(tail_sums, ((0, 0), (0, 1)))
    forward, backward = np.zeros_like(scores), np.zeros_like(scores)
    for k in range(1, len(scores)):
        forward[k] = np.logaddexp.accumulate(forward[k - 1] + scores[k - 1])
        backward[-k - 1] = np.logaddexp.accumulate((backward[-k] + scores[-k])[::-1])[::-1]
    total = forward + scores + backward
    weights = np.exp(total - total.max(axis=1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def compute_median_indices(posterior: NDArray[np.float64]) -> NDArray[np.intp]:
    """Return each interface's median index, which minimises the expected absolute error."""
    return np.maximum.accumulate((posterior.cumsum(axis=1) < 0.5).sum(axis=1))


def compute_stratum_probabilities(probabilities: NDArray[np.floating]) -> NDArray[np.float32]:
    """Convert (sections, 3) probabilities of lying at or below each interface to (sections, 4)."""
    bounded = np.pad(probabilities, ((0, 0), (1, 1)), constant_values=((0, 0), (1, 0)))
    return np.asarray(-np.diff(np.minimum.accumulate(bounded.clip(0, 1), axis=1)), np.float32)


def count_interface_indices(strata: NDArray[np.integer]) -> NDArray[np.intp]:
    """Return the paper's three interface indices: the section counts of the strata above."""
    return np.cumsum(np.bincount(strata, minlength=5))[1:4]


def compute_edges_um(depths_um: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the depth of each interface index: those of the sections, and one step more."""
    return np.append(depths_um, 2 * depths_um[-1] - depths_um[-2])


def build_interface_mask(
    interface_indices: NDArray[np.intp], section_count: int
) -> NDArray[np.bool_]:
    """Return whether each section is at or below each interface: shape (sections, interfaces)."""
    return np.arange(section_count)[:, None] >= interface_indices
