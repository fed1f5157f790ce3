"""The paper's metrics of agreement between predictions and annotations."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import confusion_matrix

from models.strata.findings import DepthOrigin, MissingReason, StrataFinding
from models.strata.inference.decoding import build_interface_mask, compute_edges_um
from models.strata.stratum import Stratum
from models.strata.training.dataset import AnnotatedStack

INTERFACES = ("ve", "dej", "pd")
"""Each is named for the stratum that begins there."""

ConfusionMatrix = NDArray[np.int64]
"""Section counts by annotated stratum (rows) and predicted stratum (columns)."""


@dataclass(frozen=True)
class Comparison:
    """One stack's finding compared with its annotation."""

    example: AnnotatedStack
    confusion: ConfusionMatrix
    annotated_um: NDArray[np.float64]
    """The three interfaces, from the first section. One outside the stack is put at its end, as
    counting would put it, or is NaN where annotation and finding agree that it is outside."""
    predicted_um: NDArray[np.float64]
    surface_error_um: float | None
    covered: tuple[bool, ...]
    """For each interval with an annotated depth, whether it includes that depth."""

    @classmethod
    def from_finding(
        cls, example: AnnotatedStack, finding: StrataFinding, depths_um: Sequence[float]
    ) -> Self:
        """Compare `finding` with the annotation. `depths_um` are those of all sections."""
        section_count = len(depths_um)
        edges_um = compute_edges_um(np.subtract(depths_um, depths_um[0], dtype=float))
        surface, annotated = np.split(example.get_interface_indices(section_count), [1])
        depths = finding.get_depths()
        predicted = np.array(
            [
                section_count if reason is MissingReason.NOT_REACHED else depth.section
                for depth, reason in zip(depths, finding.missing_reasons, strict=True)
            ]
        )
        is_outside = (annotated == predicted) & (annotated % section_count == 0)

        labels = finding.labels[:, 0, 0]
        # The paper counts what lies above the skin as corneum.
        strata = np.maximum(labels, Stratum.STRATUM_CORNEUM) - 1
        from_surface = (
            finding.origin is DepthOrigin.SURFACE and finding.first_section_depth_um is None
        )
        surface_error_um = None
        if example.annotation.surface:
            predicted_surface = np.argmax(labels > 0) if from_surface else 0
            surface_error_um = float(abs(edges_um[predicted_surface] - edges_um[surface[0]]))
        origin_um = edges_um[surface[0]] if from_surface else -(finding.first_section_depth_um or 0)
        covered = tuple(
            bool(depth.interval[0] <= edges_um[index] - origin_um <= depth.interval[1])
            for depth, index in zip(depths, annotated, strict=True)
            if depth.interval
            and index % section_count
            and (example.annotation.surface or not from_surface)
        )
        return cls(
            example,
            compute_confusion_matrix(
                build_interface_mask(annotated, section_count).sum(axis=1), strata
            ),
            np.where(is_outside, np.nan, edges_um[annotated]),
            np.where(is_outside, np.nan, edges_um[predicted]),
            surface_error_um,
            covered,
        )


def compute_confusion_matrix(
    annotated: NDArray[np.integer], predicted: NDArray[np.integer]
) -> ConfusionMatrix:
    """Return the 4 x 4 confusion matrix of 0-based strata."""
    return np.asarray(confusion_matrix(annotated, predicted, labels=range(len(Stratum))))


def compute_accuracy(matrix: ConfusionMatrix) -> float:
    """Return the fraction of sections whose predicted stratum is the annotated one."""
    return float(matrix.trace() / matrix.sum())


def compute_accuracies(matrix: ConfusionMatrix) -> dict[str, float]:
    """Return the overall accuracy, and the recall of each annotated stratum."""
    by_stratum = {
        f"{stratum.initials.lower()}_accuracy": float(row[stratum - 1] / row.sum())
        for stratum, row in zip(Stratum, matrix, strict=True)
        if row.any()
    }
    return {"accuracy": compute_accuracy(matrix)} | by_stratum


def sum_confusion_matrices(comparisons: Sequence[Comparison]) -> ConfusionMatrix:
    """Return the confusion matrix over the sections of all stacks."""
    return np.asarray(np.sum([comparison.confusion for comparison in comparisons], axis=0))


def compute_metrics(comparisons: Sequence[Comparison]) -> dict[str, float]:
    """Return the metrics that are defined for these stacks, by their keys in the card."""
    if not comparisons:
        return {}
    annotated = np.array([comparison.annotated_um for comparison in comparisons])
    predicted = np.array([comparison.predicted_um for comparison in comparisons])
    metrics = compute_accuracies(sum_confusion_matrices(comparisons))
    metrics["worst_stack_accuracy"] = min(
        compute_accuracy(comparison.confusion) for comparison in comparisons
    )
    if (is_inside := ~np.isnan(annotated)).any():
        errors = np.abs(predicted - annotated)[is_inside]
        metrics |= {"mean_interface_error_um": errors.mean(), "interface_error_sd_um": errors.std()}
    for name, x, y, is_known in zip(INTERFACES, annotated.T, predicted.T, is_inside.T, strict=True):
        if is_known.any():
            errors = np.abs(x - y)[is_known]
            metrics |= {f"{name}_error_um": errors.mean(), f"{name}_error_sd_um": errors.std()}
        if is_known.sum() > 2 and np.ptp(x[is_known]) and np.ptp(y[is_known]):
            metrics[f"{name}_correlation"] = np.corrcoef(x[is_known], y[is_known])[0, 1]
    if surface_errors_um := [
        comparison.surface_error_um
        for comparison in comparisons
        if comparison.surface_error_um is not None
    ]:
        metrics["surface_error_um"] = sum(surface_errors_um) / len(surface_errors_um)
    if covered := [is_covered for comparison in comparisons for is_covered in comparison.covered]:
        metrics["interval_coverage"] = sum(covered) / len(covered)
    return {name: round(float(value), 4) for name, value in metrics.items()}


def group_by_subgroup(comparisons: Sequence[Comparison]) -> dict[tuple[str, str], list[Comparison]]:
    """Group the stacks by each (column, value) pair, such as ("phototype", "II")."""
    members = defaultdict(list)
    for comparison in comparisons:
        for group in comparison.example.groups.items():
            members[group].append(comparison)
    return dict(sorted(members.items()))
