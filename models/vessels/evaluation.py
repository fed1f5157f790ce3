"""Dice, sensitivity and specificity against annotated masks, on whole images and on patches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np

from models.bundle import DataOrigin, Evaluation
from models.dermoscopy.image_ops import Mask, get_shape
from models.dermoscopy.preparation import resize_to_working_size
from models.errors import DermnodeError
from models.vessels.architecture import Architecture
from models.vessels.model import VesselModel
from models.vessels.training.dataset import AnnotatedPhotograph, get_window_slices

_PATCHES_PER_IMAGE = 200


@dataclass(frozen=True)
class ConfusionCounts:
    """Weighted pixel counts."""

    true_positives: int
    false_negatives: int
    false_positives: int
    true_negatives: int

    @classmethod
    def from_masks(cls, predicted_mask: Mask, ground_truth: Mask, weight: np.ndarray) -> Self:
        """Count the pixels of three (rows, columns) arrays; `weight` holds integers."""
        # sklearn's confusion_matrix sorts and validates every pixel, which is much slower.
        outcomes = (2 * ground_truth + predicted_mask).ravel()
        totals = np.bincount(outcomes, weight.ravel(), minlength=4).astype(int).tolist()
        true_negatives, false_positives, false_negatives, true_positives = totals
        return cls(true_positives, false_negatives, false_positives, true_negatives)

    def compute_metrics(self) -> dict[str, float]:
        """Return the metrics whose denominator is not 0."""
        ratios = {
            "dice": (2 * self.true_positives, self.false_negatives + self.false_positives),
            "sensitivity": (self.true_positives, self.false_negatives),
            "specificity": (self.true_negatives, self.false_positives),
        }
        return {
            name: correct / (correct + incorrect)
            for name, (correct, incorrect) in ratios.items()
            if correct + incorrect
        }


@dataclass(frozen=True)
class ImageScore:
    """The counts of one image, over all of it and over vessel-centred patches."""

    subject: str
    whole: ConfusionCounts
    patches: ConfusionCounts


def evaluate_model(
    model: VesselModel,
    examples: Iterable[AnnotatedPhotograph],
    images: DataOrigin = DataOrigin.REAL,
) -> Evaluation:
    """Return the mean of each metric over `examples`.

    The suffixes `_min` and `_max` give its range, and the prefix `patch_` its value on 64x64
    patches centred on vessels. `images` states whether the vessels are real.
    """
    scores = [score_image(model, example) for example in examples]
    if not scores:
        raise DermnodeError("there are no images to evaluate on")
    return Evaluation(
        description="Masks against outlines; means and ranges by image",
        images=images,
        subjects=len({image_score.subject for image_score in scores}),
        samples=len(scores),
        figures=_summarise_metrics([image_score.whole for image_score in scores], "")
        | _summarise_metrics([image_score.patches for image_score in scores], "patch_"),
    )


def score_image(model: VesselModel, example: AnnotatedPhotograph) -> ImageScore:
    """Compare the predicted mask of `example` with its annotation."""
    example = example.downsample()
    rgb, annotated_region = resize_to_working_size(example.rgb), example.annotated_region
    predicted_mask = model.segmenter.segment(rgb).resize_mask(get_shape(example.mask))
    coverage = np.zeros(predicted_mask.shape, np.int32)
    side_px = round(Architecture.PAPER.patch_px * len(predicted_mask) / len(rgb))
    if len(vessels := np.argwhere(example.mask & annotated_region)):
        for centre in np.random.default_rng(0).choice(vessels, _PATCHES_PER_IMAGE):
            coverage[get_window_slices(centre, side_px, predicted_mask.shape)] += 1
    return ImageScore(
        example.subject,
        whole=ConfusionCounts.from_masks(predicted_mask, example.mask, annotated_region),
        patches=ConfusionCounts.from_masks(
            predicted_mask, example.mask, coverage * annotated_region
        ),
    )


def _summarise_metrics(confusions: Sequence[ConfusionCounts], prefix: str) -> dict[str, float]:
    by_image = [confusion.compute_metrics() for confusion in confusions]
    summary = {}
    for name in ("dice", "sensitivity", "specificity"):
        if values := [metrics[name] for metrics in by_image if name in metrics]:
            for suffix, statistic in (("", fmean), ("_min", min), ("_max", max)):
                summary[prefix + name + suffix] = round(statistic(values), 4)
    return summary
