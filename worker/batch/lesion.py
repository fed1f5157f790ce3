"""The workflows of `train lesion` and `evaluate lesion`."""

from functools import partial
from pathlib import Path

from models.bundle import ModelBundle, TrainingData
from models.holdout import split_by_subject
from models.lesion import evaluation
from models.lesion.segmenter import LesionSegmenter
from models.lesion.training.config import TrainingConfig
from models.progress import ProgressCallback
from worker.batch import MessageCallback
from worker.batch.training import (
    ModelEvaluation,
    NewModel,
    check_training_extra,
    evaluate_segmenter,
    train_segmenter,
)
from worker.datasets.lesion import load_lesion_examples


def train_lesion(
    manifest: Path,
    new_model: NewModel,
    config: TrainingConfig,
    initial_weights: ModelBundle | Path,
    device: str,
    on_progress: ProgressCallback,
    on_message: MessageCallback,
) -> ModelBundle:
    """Train a lesion model and save it. Resumes a checkpoint.

    `initial_weights` is a bundle to fine-tune, or the pretrained encoder's safetensors file.
    """
    new_model = new_model.validate()
    check_training_extra("safetensors", "huggingface_hub")
    dataset = load_lesion_examples(manifest, on_progress)
    training_samples, test_samples = split_by_subject(dataset.samples)

    def fit_model(training_data: TrainingData, checkpoint_path: Path) -> ModelBundle:
        from models.lesion.training.train import train_model  # imports torch

        return train_model(
            [sample.example for sample in training_samples],
            training_data,
            config,
            test_examples=[sample.example for sample in test_samples],
            name=new_model.name,
            version=new_model.version,
            start=initial_weights,
            device_name=device,
            checkpoint_path=checkpoint_path,
            report_progress=on_progress,
        )

    return train_segmenter(dataset, new_model, fit_model, on_message)


def evaluate_lesion(
    manifest: Path,
    bundle: ModelBundle,
    threads: int,
    on_progress: ProgressCallback,
    on_message: MessageCallback,
) -> ModelEvaluation:
    """Compare the model's outlines with the masks of `manifest`, on subjects new to the model."""
    dataset = load_lesion_examples(manifest, on_progress)
    compute_evaluation = partial(evaluation.evaluate_segmenter, LesionSegmenter(bundle, threads))
    return evaluate_segmenter(dataset, bundle, compute_evaluation, on_progress, on_message)
