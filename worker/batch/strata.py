"""The workflows of `train strata` and `evaluate strata`."""

from collections.abc import Collection, Sequence
from pathlib import Path

from models.bundle import CARD_FILE, ModelBundle
from models.errors import DermnodeError
from models.progress import ProgressCallback, track_progress
from models.strata.evaluation.evaluate import Prediction, evaluate_model
from models.strata.evaluation.report import write_report
from models.strata.findings import Estimator
from models.strata.model import StrataModel
from models.strata.training.dataset import AnnotatedStack
from worker.analyses.strata import MIN_TEST_SUBJECTS
from worker.batch import MessageCallback
from worker.batch.report_directory import (
    DEPTHS_FILE,
    REPORT_FILES,
    check_report_directory,
    replace_report,
)
from worker.batch.result_table import BatchResult, BatchState, build_table
from worker.batch.training import ModelEvaluation, NewModel, report_notices
from worker.datasets.inputs import SpacingResolver, build_labels
from worker.datasets.labelled import LabelledDataset
from worker.datasets.manifests.manifest import write_manifest
from worker.datasets.strata import load_annotated_stacks


def train_strata(
    manifest: Path,
    new_model: NewModel,
    spacing_resolver: SpacingResolver,
    grid_search: bool,
    seed: int,
    on_progress: ProgressCallback,
    on_message: MessageCallback,
) -> tuple[ModelBundle, list[Path]]:
    """Train and save a strata model. Returns it, and the paths of the reports beside it."""
    from models.strata.training.train import train_model  # which `evaluate` does not need

    new_model = new_model.validate(REPORT_FILES)
    directory = new_model.directory
    dataset = load_annotated_stacks(manifest, spacing_resolver, on_progress)
    report_notices(dataset, on_message)
    training_subjects = dataset.training_subjects
    test_subjects = {sample.subject for sample in dataset.samples} - training_subjects
    on_message(
        f"Training on {len(training_subjects)} subjects, with {len(test_subjects)} held out."
    )
    if len(test_subjects) < MIN_TEST_SUBJECTS:
        on_message(
            f"To measure patients, a model needs {MIN_TEST_SUBJECTS} held-out subjects: "
            "annotate more, or choose them with `test` in a column named split."
        )
    directory.mkdir(parents=True, exist_ok=True)
    result = train_model(
        dataset.examples,
        dataset.describe_training_data(
            training_subjects, "Annotated stacks.", new_model.body_sites, new_model.skin
        ),
        name=new_model.name,
        version=new_model.version,
        search=grid_search,
        seed=seed,
        threads=spacing_resolver.settings.threads,
        progress=on_progress,
    )
    for prediction in result.predictions:
        if prediction.decline_reason:
            on_message(f"{prediction.example.name}: declined. {prediction.decline_reason}")
    result.bundle.save(directory)
    paths = [_write_depths(directory, dataset, result.predictions, training_subjects)]
    if result.evaluation_result:
        label = result.bundle.card.label
        paths.append(write_report(result.evaluation_result, label, directory, result.trials))
    return result.bundle, paths


def evaluate_strata(
    manifest: Path,
    bundle: ModelBundle,
    output_directory: Path,
    spacing_resolver: SpacingResolver,
    estimator: str,
    on_progress: ProgressCallback,
    on_message: MessageCallback,
) -> ModelEvaluation:
    """Evaluate `bundle` on subjects that it was not trained on, and write the reports."""
    if (output_directory / CARD_FILE).exists():
        raise DermnodeError(
            f"{output_directory} holds a model and its report; choose another --out"
        )
    check_report_directory(output_directory)
    dataset = load_annotated_stacks(manifest, spacing_resolver, on_progress)
    dataset = dataset.exclude_training_subjects(bundle.card)
    report_notices(dataset, on_message)
    output_directory.mkdir(parents=True, exist_ok=True)
    result = evaluate_model(
        StrataModel(bundle, spacing_resolver.settings.threads),
        track_progress("Evaluating", dataset.examples, on_progress),
        dataset.data_origin,
        Estimator(estimator),
    )
    with replace_report(output_directory):
        paths = [
            _write_depths(output_directory, dataset, result.predictions, training_subjects=()),
            write_report(result, bundle.card.label, output_directory),
        ]
    return ModelEvaluation(bundle, result.evaluation, paths)


def _write_depths(
    directory: Path,
    dataset: LabelledDataset[AnnotatedStack],
    predictions: Sequence[Prediction],
    training_subjects: Collection[str],
) -> Path:
    """Write one row for each stack, with the columns of measurements.csv."""
    results = []
    labels = build_labels(predictions)
    for label, sample, prediction in zip(labels, dataset.samples, predictions, strict=True):
        details = {
            "unseen_as": "out of fold" if sample.subject in training_subjects else "held out"
        }
        if finding := prediction.finding:
            details["depths_from"] = finding.origin or ""
            result = BatchResult(
                label, BatchState.DONE, measurements=finding.measurements, details=details
            )
        else:
            result = BatchResult(
                label, BatchState.DECLINED, prediction.decline_reason, details=details
            )
        results.append((sample.batch_input, result))
    write_manifest(directory / DEPTHS_FILE, build_table(results))
    return directory / DEPTHS_FILE
