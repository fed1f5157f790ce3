import numpy as np
import pytest

from models.strata.evaluation import metrics
from models.strata.evaluation.metrics import Comparison
from models.strata.findings import StrataAnnotation, StrataFinding
from models.strata.inference.decoding import build_interface_mask
from models.strata.measurements import build_measurements, locate_boundaries
from models.strata.training.dataset import AnnotatedStack

# Table 1 of Hames et al. 2016: the second labelling (rows) against the first, and the method's.
FIRST_LABELLING = [[1292, 1, 0, 0], [23, 1285, 9, 0], [0, 56, 1523, 22], [0, 0, 26, 1082]]
AUTOMATIC = [[1209, 58, 3, 23], [71, 1085, 154, 7], [0, 143, 1298, 160], [3, 0, 143, 962]]


@pytest.mark.parametrize(("table", "percent"), [(FIRST_LABELLING, 97.4), (AUTOMATIC, 85.6)])
def test_compute_accuracy_paper_table_1_gives_published_values(table, percent):
    annotated, predicted = np.indices((4, 4)).reshape(2, -1).repeat(np.ravel(table), axis=1)
    matrix = metrics.compute_confusion_matrix(annotated, predicted)
    assert matrix.tolist() == table
    assert matrix.sum() == 5319
    assert round(100 * metrics.compute_accuracy(matrix), 1) == percent


def test_compute_accuracies_paper_table_1_gives_published_junction_value():
    assert round(100 * metrics.compute_accuracies(np.array(AUTOMATIC))["dej_accuracy"], 1) == 81.1


def build_comparison(annotation, interface_indices, **groups):
    """Twenty sections, 2 µm apart."""
    depths_um, interface_indices = np.arange(20) * 2.0, np.array(interface_indices)
    tops, origin = locate_boundaries(interface_indices, depths_um, np.arange(20))
    labels = build_interface_mask(interface_indices, 20).sum(axis=1).reshape(20, 1, 1)
    finding = StrataFinding(
        labels=labels,
        probabilities=np.zeros((20, 4)),
        origin=origin,
        measurements=build_measurements(tops, origin),
        missing_reasons=tuple(top.missing_reason for top in tops[1:]),
    )
    return Comparison.from_finding(
        AnnotatedStack(None, annotation, "s", groups=groups), finding, depths_um + 100
    )


def test_compute_metrics_three_stacks_gives_errors_and_correlations():
    values = metrics.compute_metrics(
        [
            build_comparison(StrataAnnotation(4, 9, 15, surface=2), [2, 3, 9, 14]),
            build_comparison(StrataAnnotation(6, 11, 17), [0, 5, 8, 16]),
            build_comparison(StrataAnnotation(8, 13, 19), [0, 7, 12, 15]),
        ]
    )
    assert values["accuracy"] == 0.9
    assert [values[f"{name}_error_um"] for name in ("ve", "dej", "pd")] == [0, 2, 2]
    assert values["mean_interface_error_um"] == pytest.approx(12 / 9, abs=1e-3)
    assert values["ve_correlation"] == 1
    assert values["dej_correlation"] == pytest.approx(
        np.corrcoef([8, 10, 12], [9, 8, 12])[0, 1], abs=1e-3
    )
    assert values["surface_error_um"] == 2


def test_comparison_interface_outside_stack_counts_only_if_missed():
    mismatched = build_comparison(StrataAnnotation(1, 9, 16), [0, 0, 8, 20])
    assert (mismatched.predicted_um - mismatched.annotated_um)[1:].tolist() == [0, 10]
    matched = build_comparison(StrataAnnotation(1, 9, None), [0, 0, 11, 20])
    assert metrics.compute_metrics([matched])["mean_interface_error_um"] == 6


def test_group_by_subgroup_two_columns_gives_metrics_for_each_value():
    exact = build_comparison(StrataAnnotation(4, 9, 15), [0, 3, 8, 14], site="arm", age="old")
    inexact = build_comparison(StrataAnnotation(4, 9, 15), [0, 3, 8, 18], site="leg", age="old")
    groups = metrics.group_by_subgroup([exact, inexact])
    assert {
        key: metrics.compute_metrics(members)["accuracy"] for key, members in groups.items()
    } == {
        ("age", "old"): 0.9,
        ("site", "arm"): 1,
        ("site", "leg"): 0.8,
    }
