"""Loss functions. Logits and probabilities have shape (count, channels, side, side)."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from models.vessels.training.batch import TrainingBatch

_PAPER_VESSEL_WEIGHT = 2.0
_CENTRE_LINE_WEIGHT = 0.25
_SHAPE_WEIGHT = 0.3
_CONSISTENCY_WEIGHT = 2.0
_AREA_CONSISTENCY_WEIGHT = 0.5
_AREA_SMOOTHING_PX = 200


def compute_paper_loss(outputs: Sequence[Tensor], batch: TrainingBatch) -> Tensor:
    """Return the paper's cross-entropy, in which vessel pixels have a higher weight."""
    weight = batch.weight * (1 + (_PAPER_VESSEL_WEIGHT - 1) * batch.ground_truth)
    return functional.binary_cross_entropy_with_logits(outputs[0], batch.ground_truth, weight)


def compute_loss(outputs: Sequence[Tensor], batch: TrainingBatch) -> Tensor:
    """Return cross-entropy plus Dice loss, plus a term for each optional target of `batch`."""
    logits, ground_truth, weight = outputs[0], batch.ground_truth, batch.weight
    probability = logits.sigmoid()
    overlap = 2 * (weight * probability * ground_truth).sum() + 1
    loss: Tensor = 1 - overlap / ((weight * (probability + ground_truth)).sum() + 1)
    loss = loss + 2 * functional.binary_cross_entropy_with_logits(logits, ground_truth, weight)
    if batch.centre_line is not None:
        loss = loss + _CENTRE_LINE_WEIGHT * compute_centre_line_loss(probability, batch.centre_line)
    if batch.shape_targets is not None:
        loss = loss + _SHAPE_WEIGHT * compute_shape_loss(outputs[1], batch.shape_targets)
    if batch.consistency_pair_count:
        count, margin_px = batch.consistency_pair_count, batch.consistency_margin_px
        loss = loss + compute_consistency_loss(logits[:count], logits[-count:], margin_px)
    return loss


def compute_centre_line_loss(probability: Tensor, centre_line: Tensor) -> Tensor:
    """Return 1 minus the recall of `centre_line`, in which a gap costs the same at any calibre."""
    return (centre_line * (1 - probability)).sum() / (centre_line.sum() + 1)


def compute_shape_loss(shape_logits: Tensor, shape_targets: Tensor) -> Tensor:
    """Return the cross-entropy on vessels. The square root favours thin vessels and dots."""
    weights = shape_targets / (shape_targets.sum(1, keepdim=True) + 0.01).sqrt()
    return -(weights * shape_logits.log_softmax(1)).sum() / (weights.sum() + 1)


def compute_consistency_loss(first_logits: Tensor, second_logits: Tensor, margin_px: int) -> Tensor:
    """Penalise differences of the mask and of its area between two views.

    The second view shows the first without `margin_px` on each side.
    """
    stop = first_logits.shape[-1] - margin_px
    cropped = first_logits[..., margin_px:stop, margin_px:stop]
    enlarged = functional.interpolate(cropped, second_logits.shape[-1], mode="bilinear")
    # Doubled logits approximate the thresholded masks, whose areas are what is measured.
    first, second = torch.sigmoid(2 * enlarged), torch.sigmoid(2 * second_logits)
    areas = (first + second).sum((1, 2, 3)) + _AREA_SMOOTHING_PX
    pixel_loss = (first - second).square().sum() / areas.sum()
    area_loss = ((first - second).sum((1, 2, 3)).abs() / areas).mean()
    return _CONSISTENCY_WEIGHT * pixel_loss + _AREA_CONSISTENCY_WEIGHT * area_loss
