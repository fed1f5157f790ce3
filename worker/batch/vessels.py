"""The workflows of `train vessels` and `evaluate vessels`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from models.bundle import DataOrigin, Evaluation, ModelBundle, TrainingData
from models.errors import InputDeclinedError
from models.lesion.model import LesionModel
from models.progress import ProgressCallback
from models.vessels.evaluation import evaluate_model
from models.vessels.model import VesselModel
from models.vessels.pattern_evaluation import LabelledLesion, evaluate_patterns
from models.vessels.training.config import TrainingConfig
from worker.batch import MessageCallback
from worker.batch.training import (
    ModelEvaluation,
    NewModel,
    check_training_extra,
    evaluate_segmenter,
    train_segmenter,
)
from worker.datasets.inputs import SpacingResolver
from worker.datasets.vessel_patterns import PatternExample, load_pattern_examples
from worker.datasets.vessels import load_annotated_photographs
from worker.text.number_formatting import format_count


def train_vessels(
    manifest: Path,
    new_model: NewModel,
    config: TrainingConfig,
    initial_bundle: ModelBundle | None,
    device: str,
    on_progress: ProgressCallback,
    on_message: MessageCallback,
) -> ModelBundle:
    """Train a vessel model, or fine-tune `initial_bundle`, and save it. Resumes a checkpoint."""
    new_model = new_model.validate()
    check_training_extra()
    dataset = load_annotated_photographs(manifest, on_progress)

    def fit_model(training_data: TrainingData, checkpoint_path: Path) -> ModelBundle:
        from models.vessels.training.train import train_model  # imports torch

        return train_model(
            dataset.examples,
            training_data,
            config,
            name=new_model.name,
            version=new_model.version,
            start=initial_bundle,
            device=device,
            checkpoint=checkpoint_path,
            progress=lambda step, step_count, _: on_progress("Training", step, step_count),
        )

    return train_segmenter(dataset, new_model, fit_model, on_message)


def evaluate_vessels(
    manifest: Path,
    bundle: ModelBundle,
    threads: int,
    on_progress: ProgressCallback,
    on_message: MessageCallback,
) -> ModelEvaluation:
    """Compare the model's masks with those of `manifest`, on subjects it was not trained on."""
    dataset = load_annotated_photographs(manifest, on_progress)
    compute_evaluation = partial(evaluate_model, VesselModel(bundle, threads))
    return evaluate_segmenter(dataset, bundle, compute_evaluation, on_progress, on_message)


def evaluate_vessel_patterns(
    manifest: Path,
    bundle: ModelBundle,
    lesion_bundle: ModelBundle,
    spacing_resolver: SpacingResolver,
    on_progress: ProgressCallback,
    on_message: MessageCallback,
) -> ModelEvaluation:
    """Compare the model's patterns with the `pattern` column, in outlines from `lesion_bundle`.

    A photograph for which a node would give no pattern is excluded, and counted in a message.
    """
    threads = spacing_resolver.settings.threads
    dataset = load_pattern_examples(manifest, spacing_resolver, on_progress)
    lesion_model = LesionModel(lesion_bundle, threads)

    def outline_lesions(examples: Iterable[PatternExample]) -> Iterator[LabelledLesion]:
        excluded_count = 0
        for example in examples:
            try:
                lesion = lesion_model.analyse(example.photograph)
            except InputDeclinedError:
                lesion = None
            if lesion and lesion.status.is_measurable:
                yield LabelledLesion(
                    example.photograph, lesion.mask, example.pattern, example.subject
                )
            else:
                excluded_count += 1
        if excluded_count:
            photographs = format_count(excluded_count, "photograph")
            on_message(f"Excluded {photographs}: declined, or without one measurable lesion.")

    def compute_evaluation(examples: Iterable[PatternExample], origin: DataOrigin) -> Evaluation:
        return evaluate_patterns(VesselModel(bundle, threads), outline_lesions(examples), origin)

    result = evaluate_segmenter(dataset, bundle, compute_evaluation, on_progress, on_message)
    is_real = result.evaluation.images is DataOrigin.REAL
    return replace(result, metric_prefix="pattern_" if is_real else "simulated_pattern_")
