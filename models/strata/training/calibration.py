"""Cross-validated fitting and calibration of the ordered estimator."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import log_loss

from models.progress import ProgressCallback, track_progress
from models.strata.inference import decoding, intervals
from models.strata.inference.anomaly_detection import Thresholds, compute_anomaly_scores
from models.strata.inference.classifiers import Calibration, InterfaceClassifiers
from models.strata.inference.consistency_checks import compute_order_violation
from models.strata.inference.mlp import sigmoid
from models.strata.training.anomalies import fit_thresholds
from models.strata.training.folds import split_into_folds
from models.strata.training.mlp_fitting import average_networks, fit_network
from models.strata.training.samples import (
    AnnotatedProfile,
    build_anomaly_samples,
    build_context_samples,
    concatenate_samples,
)

FOLD_COUNT = 5
MIN_SURFACE_SUBJECTS = 3
"""With fewer subjects whose surface is annotated, depths are measured from the first section."""

_LOGIT_SCALES = np.geomspace(0.25, 4, 13).tolist()
_EVIDENCE_WEIGHTS_PER_UM = np.geomspace(0.02, 2, 13).round(4).tolist()
_MIN_PROBABILITY = 1e-4
_MIN_ORDER_THRESHOLD = 0.82
"""Normal skin with a faint honeycomb can approach this, too rarely to occur in training."""

type _OutOfFold = Sequence[tuple[AnnotatedProfile, InterfaceClassifiers]]
"""Each stack, with the classifiers that were not trained on its subject."""


def fit_classifiers(
    stacks: Sequence[AnnotatedProfile],
    max_novelty_score: float,
    rng: np.random.Generator,
    progress: ProgressCallback,
) -> tuple[InterfaceClassifiers, list[InterfaceClassifiers]]:
    """Return the final classifiers, and the out-of-fold classifiers of each stack.

    The final networks are the mean of the folds' networks, so all of them have been calibrated.
    """
    section_samples = [(stack.profile.features, stack.build_targets(soft=True)) for stack in stacks]
    context_samples = [build_context_samples(stack, rng) for stack in stacks]
    anomaly_samples = [
        build_anomaly_samples(stack, inputs, rng)
        for stack, (inputs, _) in zip(stacks, context_samples, strict=True)
    ]
    surface_subjects = {stack.example.subject for stack in stacks if stack.interface_indices[0] > 0}
    calibration = Calibration(
        finds_surface=len(surface_subjects) >= MIN_SURFACE_SUBJECTS,
        evidence_per_um=1,
        interval_widths=(None, None, None),
        max_novelty_score=max_novelty_score,
        max_order_violation=1,
    )
    folds = split_into_folds([stack.example.subject for stack in stacks], FOLD_COUNT)
    fold_networks = []
    by_stack_index: dict[int, InterfaceClassifiers] = {}
    for training, validation in track_progress("Fitting and calibrating", folds, progress):
        section, context, anomaly = (
            fit_network(*concatenate_samples(samples[index] for index in training), rng)
            for samples in (section_samples, context_samples, anomaly_samples)
        )
        fold_networks.append((section, context, anomaly))
        classifiers = InterfaceClassifiers(section, context, calibration, anomaly)
        by_stack_index |= dict.fromkeys(validation.tolist(), classifiers)

    pairs = [(stack, by_stack_index[index]) for index, stack in enumerate(stacks)]
    scale = _fit_logit_scale(pairs)
    pairs = [
        (stack, replace(fold, section_network=average_networks([fold.section_network], scale)))
        for stack, fold in pairs
    ]
    pairs = _update_calibration(pairs, evidence_per_um=_fit_evidence_weight(pairs))
    pairs = _update_calibration(
        pairs,
        interval_widths=_fit_interval_widths(pairs),
        max_order_violation=_fit_order_threshold(pairs),
        anomaly_thresholds=_fit_anomaly_thresholds(pairs),
    )
    out_of_fold = [classifiers for _, classifiers in pairs]
    section_networks, context_networks, anomaly_networks = zip(*fold_networks, strict=True)
    final = InterfaceClassifiers(
        average_networks(section_networks, scale),
        average_networks(context_networks),
        out_of_fold[0].calibration,
        average_networks(anomaly_networks),
    )
    return final, out_of_fold


def _update_calibration(
    pairs: _OutOfFold, **fields: object
) -> list[tuple[AnnotatedProfile, InterfaceClassifiers]]:
    calibration = pairs[0][1].calibration.model_copy(update=fields)
    return [(stack, replace(classifiers, calibration=calibration)) for stack, classifiers in pairs]


def _compute_log_loss(pairs: _OutOfFold, probabilities: Iterable[NDArray[np.floating]]) -> float:
    """Return the mean loss over the three interfaces, from each stack's (sections, 4) array."""
    targets = np.concatenate([stack.build_targets() for stack, _ in pairs])[:, 1:]
    predicted = np.concatenate(list(probabilities))[:, 1:]
    predicted = predicted.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return float(log_loss(targets.ravel(), predicted.ravel(), labels=(0, 1)))


def _fit_logit_scale(pairs: _OutOfFold) -> float:
    """Return the inverse temperature of the section network."""
    logits = [classifiers.section_network(stack.profile.features) for stack, classifiers in pairs]

    def compute_loss(scale: float) -> float:
        return _compute_log_loss(pairs, (sigmoid(stack_logits * scale) for stack_logits in logits))

    return float(min(_LOGIT_SCALES, key=compute_loss))


def _fit_evidence_weight(pairs: _OutOfFold) -> float:
    def compute_loss(weight: float) -> float:
        weighted = _update_calibration(pairs, evidence_per_um=weight)
        cumulative = (_compute_posterior(*pair)[:, :-1].cumsum(axis=1).T for pair in weighted)
        return _compute_log_loss(pairs, cumulative)

    return float(min(_EVIDENCE_WEIGHTS_PER_UM, key=compute_loss))


def _fit_interval_widths(pairs: _OutOfFold) -> tuple[float | None, ...]:
    z_scores: tuple[list[float], ...] = ([], [], [])
    for stack, classifiers in pairs:
        posterior, annotated = _compute_posterior(stack, classifiers), stack.interface_indices
        predicted = decoding.compute_median_indices(posterior)
        from_surface = bool(predicted[0] > 0)
        if from_surface and stack.example.annotation.surface is None:
            continue
        edges_um = decoding.compute_edges_um(stack.profile.depths_um)
        means_um, deviations_um = intervals.compute_moments_um(posterior, edges_um, from_surface)
        annotated_um = edges_um[annotated[1:]] - from_surface * edges_um[annotated[0]]
        # An interval always includes the reported depth, so an exact prediction scores 0.
        is_exact = (predicted - annotated)[1:] == from_surface * (predicted[0] - annotated[0])
        scores = np.where(is_exact, 0.0, np.abs(annotated_um - means_um) / deviations_um)
        is_outside = np.isin([annotated[1:], predicted[1:]], (0, len(edges_um) - 1)).any(axis=0)
        for interface in np.flatnonzero(~is_outside):
            z_scores[interface].append(scores[interface])
    return tuple(map(intervals.compute_conformal_width, z_scores))


def _fit_order_threshold(pairs: _OutOfFold) -> float:
    """Return the 99th percentile of the violations, plus a margin that shrinks with more stacks."""
    violations = []
    for stack, classifiers in pairs:
        indices = decoding.compute_median_indices(_compute_posterior(stack, classifiers))
        violations.append(compute_order_violation(stack.profile, classifiers, indices))
    threshold = float(np.quantile(violations, 0.99)) + 2 / len(pairs)
    return round(max(threshold, _MIN_ORDER_THRESHOLD), 3)


def _fit_anomaly_thresholds(pairs: _OutOfFold) -> tuple[Thresholds, ...]:
    scores = [
        compute_anomaly_scores(stack.profile, classifiers.anomaly_network)
        for stack, classifiers in pairs
        if classifiers.anomaly_network
    ]
    return tuple(map(fit_thresholds, np.transpose(scores)))


def _compute_posterior(
    stack: AnnotatedProfile, classifiers: InterfaceClassifiers
) -> NDArray[np.float64]:
    return classifiers.compute_posterior(stack.profile.features, stack.profile.depths_um)
