from itertools import combinations_with_replacement

import numpy as np
import pytest

from models.strata.inference import decoding, intervals


@pytest.mark.parametrize("seed", range(8))
def test_compute_ordered_posterior_random_logits_equals_brute_force_sum(seed):
    rng = np.random.default_rng(seed)
    sections = rng.integers(2, 8)
    logits = rng.normal(0, 3, (sections, 4))
    expected = np.zeros((4, sections + 1))
    for interface_indices in combinations_with_replacement(range(sections + 1), 4):
        score = sum(logits[index:, k].sum() for k, index in enumerate(interface_indices))
        expected[range(4), interface_indices] += np.exp(score)
    posterior = decoding.compute_ordered_posterior(logits)
    assert posterior == pytest.approx(expected / expected[0].sum())
    probabilities = decoding.compute_stratum_probabilities(posterior[1:, :-1].cumsum(axis=1).T)
    assert probabilities.min() >= 0
    assert probabilities.sum(axis=1) == pytest.approx(1)


def test_compute_median_indices_one_outlier_is_ignored_unlike_counting():
    strata = np.repeat([1, 2, 3, 4], 5)
    strata[17] = 1
    logits = np.where(strata[:, None] > [1, 2, 3], 4.0, -4.0)
    assert decoding.count_interface_indices(strata).tolist() == [6, 11, 16]
    assert decoding.compute_median_indices(decoding.compute_ordered_posterior(logits)).tolist() == [
        5,
        10,
        15,
    ]


def test_compute_conformal_width_enough_cases_covers_ninety_percent():
    z_scores = np.abs(np.random.default_rng(0).standard_t(3, (400, 41)))
    covered = [row[-1] <= intervals.compute_conformal_width(row[:-1]) for row in z_scores]
    assert 0.86 < np.mean(covered) < 0.95
    assert intervals.compute_conformal_width(z_scores[0, :19]) is None
