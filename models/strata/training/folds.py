"""Cross-validation folds that keep each subject's samples together."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import PredefinedSplit

from models.holdout import hash_to_unit_interval

type Fold = tuple[NDArray[np.intp], NDArray[np.intp]]
"""The indices of the training samples and of the validation samples."""


def split_into_folds(subjects: Sequence[str], max_fold_count: int) -> list[Fold]:
    """Split samples, given by their subjects, into at most one fold for each subject.

    Subjects are assigned in the order of their hashes, which is independent of the sample order.
    """
    ranked = sorted(set(subjects), key=hash_to_unit_interval)
    fold_indices = {subject: rank % max_fold_count for rank, subject in enumerate(ranked)}
    return list(PredefinedSplit([fold_indices[subject] for subject in subjects]).split())
