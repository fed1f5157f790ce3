"""Overlap with reference masks, and how well the status separates poor outlines from good ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from models.bundle import DataOrigin, Evaluation
from models.dermoscopy.field_of_view import find_field_of_view
from models.dermoscopy.image_ops import Mask, get_shape, resize_mask
from models.dermoscopy.preparation import resize_to_working_size
from models.errors import DermnodeError
from models.lesion.dataset import LesionExample
from models.lesion.segmenter import LesionSegmenter
from models.lesion.types import LesionStatus

POOR_JACCARD = 0.5
"""An outline with a lower Jaccard index is poor, and should be withheld."""


@dataclass(frozen=True)
class OutlineScore:
    """The result on one photograph."""

    subject: str
    jaccard: float | None
    """None if the reference mask is empty."""
    status: LesionStatus
    confidence: float


def compute_jaccard(first: Mask, second: Mask) -> float:
    """Return intersection over union of two masks of one shape, at least one of them not empty."""
    return float(np.count_nonzero(first & second) / np.count_nonzero(first | second))


def score_example(segmenter: LesionSegmenter, example: LesionExample) -> OutlineScore:
    """Outline one photograph, preprocessed as in an analysis, and compare it with its mask."""
    rgb = resize_to_working_size(example.rgb)
    outline = segmenter.outline_lesion(rgb, find_field_of_view(rgb).interior)
    mask = resize_mask(outline.mask, get_shape(example.mask))
    jaccard = compute_jaccard(mask, example.mask) if example.mask.any() else None
    return OutlineScore(example.subject, jaccard, outline.status, outline.confidence)


def summarise_scores(scores: Sequence[OutlineScore]) -> dict[str, float]:
    """Return means by photograph, from 0 to 1. A mean over no photographs is left out.

    `jaccard` and `dice` include withheld outlines. docs/lesion.md defines each key.
    """
    lesions = [
        (score.jaccard, not score.status.is_measurable)
        for score in scores
        if score.jaccard is not None
    ]
    values_by_name: dict[str, Sequence[float]] = {
        "jaccard": [jaccard for jaccard, _ in lesions],
        "dice": [2 * jaccard / (1 + jaccard) for jaccard, _ in lesions],
        "measured_jaccard": [jaccard for jaccard, is_withheld in lesions if not is_withheld],
        "poor_outlines": [jaccard < POOR_JACCARD for jaccard, _ in lesions],
        "poor_outlines_withheld": [flag for jaccard, flag in lesions if jaccard < POOR_JACCARD],
        "good_outlines_withheld": [flag for jaccard, flag in lesions if jaccard >= POOR_JACCARD],
        "lesion_free_specificity": [
            score.status is LesionStatus.NONE for score in scores if score.jaccard is None
        ],
    }
    return {name: round(fmean(values), 4) for name, values in values_by_name.items() if values}


def evaluate_segmenter(
    segmenter: LesionSegmenter,
    examples: Iterable[LesionExample],
    images: DataOrigin = DataOrigin.REAL,
) -> Evaluation:
    """Score `examples`, which the model must not have seen. Raises DermnodeError if it is empty."""
    scores = [score_example(segmenter, example) for example in examples]
    if not scores:
        raise DermnodeError("there are no images to evaluate on")
    return Evaluation(
        description="Lesion outlines against reference masks; means by photograph",
        images=images,
        subjects=len({score.subject for score in scores}),
        samples=len(scores),
        figures=summarise_scores(scores),
    )
