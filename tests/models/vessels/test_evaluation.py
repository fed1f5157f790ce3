"""Scores, and the split by subject."""

from dataclasses import replace

import numpy as np
import pytest

from models.errors import DermnodeError
from models.holdout import Split, split_by_subject
from models.vessels.evaluation import ConfusionCounts, evaluate_model
from models.vessels.training.dataset import AnnotatedPhotograph

TINY = AnnotatedPhotograph(np.zeros((4, 4, 3), np.uint8), np.zeros((4, 4), bool), "")


def test_compute_metrics_returns_defined_ratios():
    assert ConfusionCounts(
        true_positives=6, false_negatives=2, false_positives=1, true_negatives=9
    ).compute_metrics() == {
        "dice": 0.8,
        "sensitivity": 0.75,
        "specificity": 0.9,
    }
    assert ConfusionCounts(0, 0, 0, 5).compute_metrics() == {"specificity": 1}


def test_evaluate_model_gives_range_by_image_within_region(model, simulated):
    annotated = AnnotatedPhotograph(simulated.rgb, simulated.mask, "a")
    lower = np.indices(simulated.mask.shape)[0] > 384
    half_annotated = replace(annotated, mask=simulated.mask & lower)
    result = evaluate_model(model, [annotated, half_annotated])
    assert (result.subjects, result.samples) == (1, 2)
    assert result.figures["dice_min"] < 0.8 < result.figures["dice_max"]
    assert result.figures["patch_dice_min"] > result.figures["dice_min"]
    assert evaluate_model(model, [replace(half_annotated, region=lower)]).figures["dice"] > 0.8


def test_split_by_subject_subsets_are_disjoint():
    examples = [replace(TINY, subject=f"s{number % 12}") for number in range(40)]
    training, test = ({example.subject for example in side} for side in split_by_subject(examples))
    assert training and test and not training & test


def test_split_by_subject_subject_in_both_splits_raises():
    with pytest.raises(DermnodeError, match="both the train and the test"):
        split_by_subject([replace(TINY, split=split) for split in Split])


def test_annotated_photograph_mismatched_mask_raises():
    with pytest.raises(DermnodeError, match="8x4, which does not fit"):
        replace(TINY, mask=np.zeros((4, 8), bool))
