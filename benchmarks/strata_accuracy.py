"""The shipped strata model on simulated subjects that it has never seen.

python -m benchmarks.strata_accuracy [STACKS [SEED]]
"""

import os
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.calibration import calibration_curve
from threadpoolctl import threadpool_limits

from benchmarks.report import Row, print_rows
from benchmarks.strata import generate_seed
from models.bundle import DataOrigin, ModelBundle
from models.images import Stack
from models.strata.evaluation.evaluate import EvaluationResult, Prediction, evaluate_model
from models.strata.findings import DISORDER_NOTE_CODE, TILT_NOTE_CODE, Estimator
from models.strata.inference.decoding import build_interface_mask
from models.strata.model import StrataModel
from models.strata.preprocessing import map_in_threads
from models.strata.rebuild import build_annotated_stack
from models.strata.simulator import Device, simulate_stack

_OTHER_GEOMETRY: dict[str, dict[str, Any]] = {
    "7 µm steps, 750 µm field": {"step_um": 7.0, "sections": 15, "pixel_um": 0.75},
    "250 µm field of 1 µm pixels": {"size_px": 250, "pixel_um": 1.0},
    "Only 20 to 70 µm deep": {"start_um": 20.0, "sections": 25},
}
_COARSE: dict[str, Any] = {"step_um": 4.0, "sections": 25}
_UNUSUAL: dict[str, dict[str, Any]] = {
    "A plaque out of anatomical order": {"disrupted": True, **_COARSE},
    "Tilted by 6 degrees": {"tilt_degrees": 6.0, **_COARSE},
    "Moving 40 µm a step": {"motion_um": 40.0, "step_um": 4.0, "sections": 12},
    "Another microscope": {"device": Device.OTHER, "step_um": 8.0, "sections": 12},
}


def measure(count: int = 100, seed: int | None = None) -> list[Row]:
    """Evaluate on `count` normal stacks, and on a quarter as many of each unusual kind."""
    return list(_measure_rows(count, seed or generate_seed()))


def _measure_rows(count: int, first_seed: int) -> Iterator[Row]:
    model = StrataModel(ModelBundle.load_shipped("strata"))
    ordered, paper = _evaluate_seeds(model, range(first_seed, first_seed + count), Estimator, {})
    ordered_metrics, paper_metrics = ordered.evaluation.figures, paper.evaluation.figures
    errors = ordered_metrics["mean_interface_error_um"], paper_metrics["mean_interface_error_um"]
    coverage, declined = ordered_metrics["interval_coverage"], ordered_metrics["declined_share"]
    yield Row(
        f"The paper's estimator, {count} simulated stacks: accuracy",
        f"{paper_metrics['accuracy']:.1%}",
        "80 to 92%",
        0.8 <= paper_metrics["accuracy"] <= 0.92,
    )
    is_no_worse = ordered_metrics["accuracy"] >= paper_metrics["accuracy"]
    yield Row(
        "The ordered estimator: accuracy",
        f"{ordered_metrics['accuracy']:.1%}",
        "no lower",
        is_no_worse,
    )
    yield Row(
        "Its mean interface error against the paper's counting",
        f"{errors[0] / errors[1]:.2f}x ({errors[0]:.1f} µm against {errors[1]:.1f} µm)",
        "at most 0.7x",
        errors[0] <= 0.7 * errors[1],
    )
    yield Row("Its error at the surface", f"{ordered_metrics['surface_error_um']:.1f} µm")
    yield Row("Its probabilities' calibration error", f"{_compute_calibration_error(ordered):.1%}")
    yield Row(
        "Depths inside their interval", f"{coverage:.1%}", "85 to 95%", 0.85 <= coverage <= 0.95
    )
    yield Row("Ordinary stacks declined", f"{declined:.1%}", "at most 2%", declined <= 0.02)
    yield Row("Ordinary stacks", _summarise_warnings(ordered))

    seeds = range(first_seed + count, first_seed + count + count // 4)
    for condition, settings in (_OTHER_GEOMETRY | _UNUSUAL).items():
        (evaluation_result,) = _evaluate_seeds(model, seeds, [Estimator.ORDERED], settings)
        metrics, summary = (
            evaluation_result.evaluation.figures,
            _summarise_warnings(evaluation_result),
        )
        if condition in _OTHER_GEOMETRY:
            summary = f"intervals cover {metrics['interval_coverage']:.0%}; {summary}"
        if "mean_interface_error_um" in metrics:
            summary = f"error {metrics['mean_interface_error_um']:.1f} µm; {summary}"
        yield Row(condition, summary)


def _evaluate_seeds(
    model: StrataModel, seeds: range, estimators: Iterable[Estimator], settings: dict[str, Any]
) -> list[EvaluationResult]:
    def predict_seed(seed: int) -> list[Prediction]:
        example = build_annotated_stack(simulate_stack(seed, **settings), f"seed {seed}")
        results = (
            evaluate_model(model, [example], DataOrigin.SIMULATED, estimator)
            for estimator in estimators
        )
        without_pixels = replace(example, load=partial(_simulate_stack, seed, settings))
        return [replace(result.predictions[0], example=without_pixels) for result in results]

    with threadpool_limits(1):
        by_estimator = zip(*map_in_threads(predict_seed, seeds, os.cpu_count() or 1), strict=True)
    pairs = zip(by_estimator, estimators, strict=True)
    return [
        EvaluationResult.from_predictions(results, DataOrigin.SIMULATED, estimator)
        for results, estimator in pairs
    ]


def _simulate_stack(seed: int, settings: dict[str, Any]) -> Stack:
    return simulate_stack(seed, **settings).stack


def _summarise_warnings(evaluation_result: EvaluationResult) -> str:
    findings = [
        prediction.finding for prediction in evaluation_result.predictions if prediction.finding
    ]
    total = len(evaluation_result.predictions)
    lesion, tilted = (
        sum(finding.has_note(code) for finding in findings)
        for code in (DISORDER_NOTE_CODE, TILT_NOTE_CODE)
    )
    declined = total - len(findings)
    return f"of {total}: {declined} declined, {lesion} noted out of order, {tilted} noted tilted"


def _compute_calibration_error(evaluation_result: EvaluationResult) -> float:
    """Return the expected calibration error of the most probable stratum, in ten bins."""
    confidences, matches = [], []
    for prediction in evaluation_result.predictions:
        if prediction.finding:
            probabilities, count = prediction.finding.probabilities, len(prediction.depths_um)
            annotated = build_interface_mask(
                prediction.example.get_interface_indices(count)[1:], count
            ).sum(axis=1)
            confidences.append(probabilities.max(axis=1))
            matches.append(probabilities.argmax(axis=1) == annotated)
    confidence, is_correct = np.concatenate(confidences), np.concatenate(matches)
    accuracies, mean_confidences = calibration_curve(
        is_correct, confidence, n_bins=10, strategy="uniform"
    )
    bin_sizes = np.bincount(np.searchsorted(np.linspace(0, 1, 11)[1:-1], confidence))
    return float(
        np.average(np.abs(accuracies - mean_confidences), weights=bin_sizes[bin_sizes > 0])
    )


if __name__ == "__main__":
    print_rows(measure(*map(int, sys.argv[1:])))
