import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from models.bundle import DataOrigin, ModelBundle
from models.errors import DermnodeError
from models.holdout import Split
from models.images import Stack
from models.strata.evaluation.evaluate import evaluate_model
from models.strata.evaluation.report import write_report
from models.strata.findings import DepthOrigin, StrataAnnotation
from models.strata.model import StrataModel
from models.strata.rebuild import TRAINING_DATA, build_annotated_stack
from models.strata.simulator import Device
from models.strata.training.folds import split_into_folds
from models.strata.training.grid_search import Grid
from models.strata.training.train import train_model
from tests.models.strata.phantoms import get_depth_values, select_sections, simulate_phantom

BLANK = Stack([np.zeros((250, 250), np.uint8)] * 24, tuple(range(24)), 2.0)
load_counts = Counter()


def build_example(seed, split=Split.TRAIN):
    simulated = simulate_phantom(seed, device=Device.OTHER)

    def load():
        load_counts[seed] += 1
        return simulated.stack

    return replace(build_annotated_stack(simulated, f"<b>stack {seed}</b>", split), load=load)


@pytest.fixture(scope="module")
def training_result():
    """On another microscope's texture, with one blank stack in each split."""
    examples = [
        build_example(seed, Split.TEST if seed > 7 else Split.TRAIN) for seed in range(1, 13)
    ]
    examples += [replace(examples[n], load=lambda: BLANK, subject=f"blank {n}") for n in (0, 11)]
    load_counts.clear()
    result = train_model(examples, TRAINING_DATA, name="site")
    assert load_counts == Counter(range(1, 13))
    return result


def test_train_model_dozen_stacks_of_other_device_meets_error_limit(training_result):
    card = training_result.bundle.card
    assert (card.training.subjects, card.evaluation.subjects) == (7, 5)
    assert card.evaluation.figures["mean_interface_error_um"] < 10
    assert card.evaluation.figures["declined_share"] == pytest.approx(1 / 6, abs=1e-3)


def test_train_model_predictions_are_in_example_order(training_result):
    names = [prediction.example.name for prediction in training_result.predictions]
    assert names[:12] == [f"<b>stack {seed}</b>" for seed in range(1, 13)]
    assert all(
        None not in get_depth_values(prediction.finding)
        for prediction in training_result.predictions[7:12]
    )
    assert (
        sum(prediction.finding is not None for prediction in training_result.predictions[:7]) >= 6
    )
    assert all(
        "blank" in prediction.decline_reason for prediction in training_result.predictions[12:]
    )


def test_train_model_few_stacks_gives_no_intervals_and_lists_limits(training_result):
    finding = training_result.predictions[7].finding
    assert finding.origin is DepthOrigin.FIRST_SECTION
    assert not any(measurement.interval for measurement in finding.measurements)
    assert len(training_result.bundle.card.limits) == 3


def test_train_model_saved_bundle_reproduces_evaluation(training_result):
    prediction = training_result.predictions[7]
    reevaluated = evaluate_model(
        StrataModel(training_result.bundle), [prediction.example], DataOrigin.SIMULATED
    )
    assert reevaluated.predictions[0].finding.measurements == prediction.finding.measurements


def test_write_report_evaluation_gives_escaped_html_and_json(training_result, tmp_path):
    page = write_report(training_result.evaluation_result, "site", tmp_path).read_text("utf-8")
    report = json.loads((tmp_path / "report.json").read_text("utf-8"))
    assert page.count("data:image/png") == 2
    assert "&lt;b&gt;stack 8" in page
    assert "<b>" not in page
    assert "simulated skin" in page
    assert np.sum(report["confusion"]) == 5 * 24
    assert (
        sum(group["stacks"] for group in report["subgroups"] if group["column"] == "phototype") == 5
    )
    assert [row["subject"] for row in report["declined"]] == ["blank 11"]


def test_evaluate_model_all_declined_counts_no_subjects(model, tmp_path):
    evaluation_result = evaluate_model(
        model, [replace(build_example(1), load=lambda: BLANK)], DataOrigin.REAL
    )
    assert (evaluation_result.evaluation.subjects, evaluation_result.evaluation.figures) == (
        0,
        {"declined_share": 1},
    )
    assert "are blank" in write_report(evaluation_result, "site", tmp_path).read_text("utf-8")


def test_train_model_grid_search_selects_best_trial():
    def crop_example(simulated):
        stack = replace(
            simulated.stack, sections=[section[:128, :128] for section in simulated.stack.sections]
        )
        return build_annotated_stack(replace(simulated, stack=stack), "", Split.TRAIN)

    examples = [crop_example(simulate_phantom(seed)) for seed in (1, 2, 3)]
    result = train_model(
        examples, TRAINING_DATA, search=Grid(levels=(1, 2), splits=(6,), c_values=(1e-3, 1e3))
    )
    best, *others = result.trials
    assert len(others) == 3
    assert best.hyperparameters.c == 1e3
    assert best.accuracy > others[-1].accuracy + 0.1
    parameters = result.bundle.card.parameters
    assert (parameters["levels"], parameters["splits"]) == (best.hyperparameters.levels, 6)
    assert result.bundle.card.evaluation is None


def test_split_into_folds_repeated_subjects_stay_in_one_fold():
    subjects = [f"subject {n % 23}" for n in range(100)]
    folds = split_into_folds(subjects, 10)
    assert len(folds) == 10
    assert sorted(np.concatenate([validation for _, validation in folds])) == list(range(100))
    for training, validation in folds:
        assert not set(np.take(subjects, training)) & set(np.take(subjects, validation))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"subject": "one"}, "at least 2 subjects"),
        ({"annotation": StrataAnnotation(3, 5, None)}, "annotated as papillary dermis"),
        ({"annotation": StrataAnnotation(3, 5, 40)}, "beyond its 24 sections"),
        ({"annotation": StrataAnnotation(5, 3, 9)}, "out of order"),
        ({"load": lambda: select_sections(BLANK, [0])}, "single section"),
    ],
)
def test_train_model_unusable_examples_raises_with_cause(change, reason):
    with pytest.raises(DermnodeError, match=reason):
        train_model([replace(build_example(seed), **change) for seed in (1, 2)], TRAINING_DATA)


def test_train_model_card_keeps_released_calibration_keys(training_result):
    expected = ModelBundle.load_shipped("strata").card.parameters["calibration"]
    assert list(training_result.bundle.card.parameters["calibration"]) == list(expected)
