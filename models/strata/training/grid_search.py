"""The paper's grid search, by ten-fold cross-validation over subjects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score

from models.progress import ProgressCallback
from models.strata.features.encoder import ROTATION_COUNT, Encoder, normalise_histograms
from models.strata.features.vocabulary import Vocabulary, learn_vocabulary
from models.strata.inference.baseline_classifier import predict_paper_probabilities
from models.strata.preprocessing import map_in_threads
from models.strata.quality import Image
from models.strata.training.folds import Fold, split_into_folds
from models.strata.training.sparse_logistic import fit_paper_classifier

FOLD_COUNT = 10


@dataclass(frozen=True)
class Hyperparameters:
    """The vocabulary's shape and the inverse L1 penalty. The defaults are the paper's.

    The field names are keys in cards and in report.json.
    """

    levels: int = 3
    splits: int = 18
    c: float = 100.0


@dataclass(frozen=True)
class Grid:
    """The values to search. The defaults are the paper's."""

    levels: Sequence[int] = (1, 2, 3)
    splits: Sequence[int] = range(4, 19)
    c_values: Sequence[float] = (1.0, 1e1, 1e2, 1e3, 1e4, 1e5)


@dataclass(frozen=True)
class Trial:
    """The cross-validated accuracy of one grid point."""

    hyperparameters: Hyperparameters
    accuracy: float
    """The mean over the folds."""


def search_grid(
    images: Sequence[Image],
    strata: NDArray[np.integer],
    subjects: Sequence[str],
    patches: NDArray[np.float32],
    grid: Grid,
    rng: np.random.Generator,
    threads: int,
    progress: ProgressCallback,
) -> list[Trial]:
    """Return a trial for each grid point, by descending accuracy and then ascending size.

    `strata` (0-based) and `subjects` have one entry for each image. A tree's upper levels are a
    smaller tree, so the images are encoded once for each number of splits.
    """
    folds = split_into_folds(subjects, FOLD_COUNT)
    trials: list[Trial] = []
    c_values = sorted(grid.c_values)
    total = len(grid.levels) * len(grid.splits) * len(c_values)
    progress("Searching the grid", 0, total)
    for splits in grid.splits:
        leaves = _count_leaves(
            images, learn_vocabulary(patches, max(grid.levels), splits, rng), threads
        )
        for levels in grid.levels:
            shape = (ROTATION_COUNT, splits**levels, -1)
            scores = [_score_fold(leaves, shape, strata, fold, c_values) for fold in folds]
            for c, accuracy in zip(c_values, np.mean(scores, axis=0).tolist(), strict=True):
                trials.append(Trial(Hyperparameters(levels, splits, c), accuracy))
            progress("Searching the grid", len(trials), total)
    return sorted(
        trials,
        key=lambda trial: (
            -trial.accuracy,
            trial.hyperparameters.splits**trial.hyperparameters.levels,
            trial.hyperparameters.c,
        ),
    )


def _score_fold(
    leaves: Sequence[NDArray[np.int32]],
    shape: tuple[int, int, int],
    strata: NDArray[np.integer],
    fold: Fold,
    c_values: Sequence[float],
) -> list[float]:
    """Return the fold's accuracy for each of the ascending `c_values`, with warm starts."""
    training, validation = fold
    training_histograms = _build_histograms(leaves, training, shape)
    validation_histograms = _build_histograms(leaves, validation, shape)
    classifier, scores = None, []
    for c in c_values:
        classifier = fit_paper_classifier(training_histograms, strata[training], c, classifier)
        predicted = predict_paper_probabilities(classifier, validation_histograms).argmax(axis=1)
        scores.append(float(accuracy_score(strata[validation], predicted)))
    return scores


def _count_leaves(
    images: Sequence[Image], vocabulary: Vocabulary, threads: int
) -> list[NDArray[np.int32]]:
    encoder = Encoder(vocabulary)
    return map_in_threads(
        lambda image: encoder.count_words(image).sum(axis=1, dtype=np.int32), images, threads
    )


def _build_histograms(
    leaves: Sequence[NDArray[np.int32]], indices: NDArray[np.intp], shape: tuple[int, int, int]
) -> NDArray[np.float32]:
    histograms = np.empty((len(indices), *shape[:2]), np.float32)
    for row, index in zip(histograms, indices, strict=True):
        row[:] = normalise_histograms(leaves[index].reshape(shape).sum(axis=2))
    return histograms
