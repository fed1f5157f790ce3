"""The parts of `train` and `evaluate` that all analyses share."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from models.bundle import DataOrigin, Evaluation, ModelBundle, TrainingData
from models.errors import DermnodeError
from models.progress import ProgressCallback, track_progress
from worker.batch import MessageCallback
from worker.batch.model_lookup import check_new_bundle
from worker.datasets.labelled import LabelledDataset

_MAX_NAME_LENGTH = 40
_MAX_VERSION_LENGTH = 20


@dataclass(frozen=True)
class NewModel:
    """Where to save a trained model, and what the user states for its card."""

    directory: Path
    name: str
    version: str
    body_sites: str
    skin: str

    def validate(self, extra_file_names: Sequence[str] = ()) -> Self:
        """Return a copy with the default name and version filled in.

        Raises DermnodeError if the bundle or `extra_file_names` could not be saved after training.
        """
        check_new_bundle(self.directory, extra_file_names)
        for option, value, max_length in (
            ("--name", self.name, _MAX_NAME_LENGTH),
            ("--version", self.version, _MAX_VERSION_LENGTH),
        ):
            if len(value) > max_length:
                raise DermnodeError(
                    f"{option} has {len(value)} characters; the limit is {max_length}"
                )
        return replace(
            self,
            name=self.name or self.directory.resolve().name[:_MAX_NAME_LENGTH],
            version=self.version or f"{datetime.now().astimezone():%Y.%m.%d}",
        )


@dataclass(frozen=True)
class ModelEvaluation:
    """The metrics of `bundle`, and the reports written for them."""

    bundle: ModelBundle
    evaluation: Evaluation
    report_paths: Sequence[Path] = ()
    metric_prefix: str = ""
    """These metrics replace the card's metrics whose keys start with it: by default all."""

    def save_copy(self, directory: Path) -> ModelBundle:
        """Save and return the same weights with this evaluation on their card."""
        card, evaluation = self.bundle.card, self.evaluation
        if card.evaluation:
            evaluation = _merge_evaluations(card.evaluation, evaluation, self.metric_prefix)
        card = card.model_copy(update={"evaluation": evaluation})
        copy = ModelBundle.create(card, self.bundle.weights, self.bundle.weights_file)
        copy.save(directory)
        return copy


def _merge_evaluations(earlier: Evaluation, added: Evaluation, prefix: str) -> Evaluation:
    """Return `added`, together with the metrics of `earlier` that do not start with `prefix`."""
    kept = {key: value for key, value in earlier.figures.items() if not key.startswith(prefix)}
    if not kept:
        return added
    heading = f". {added.description} ({added.images} images): "
    earlier_text = re.sub(rf"{re.escape(heading)}[^.]*", "", earlier.description).rstrip(".")
    description = f"{earlier_text}{heading}{added.samples} of {added.subjects} subjects"
    return earlier.model_copy(update={"description": description, "figures": kept | added.figures})


def check_training_extra(*module_names: str) -> None:
    """Raise DermnodeError unless torch, onnx and `module_names` are installed."""
    if not all(map(find_spec, ("torch", "onnx", *module_names))):
        raise DermnodeError("training this model needs the extra: pip install '.[train]'")


def report_notices[T](dataset: LabelledDataset[T], on_message: MessageCallback) -> None:
    """Tell the user which rows of `dataset` were excluded, or count as simulated."""
    for notice in dataset.notices:
        on_message(notice)


def train_segmenter[T](
    dataset: LabelledDataset[T],
    new_model: NewModel,
    fit_model: Callable[[TrainingData, Path], ModelBundle],
    on_message: MessageCallback,
) -> ModelBundle:
    """Train on photographs with masks, and save the bundle. `new_model` must be validated.

    `fit_model` takes the card's training data and a checkpoint path, from which it may resume. It
    must train on `dataset.training_subjects` only.
    """
    report_notices(dataset, on_message)
    training_data = dataset.describe_training_data(
        dataset.training_subjects, "Outlined photographs.", new_model.body_sites, new_model.skin
    )
    checkpoint_path = new_model.directory / "checkpoint.pt"
    new_model.directory.mkdir(parents=True, exist_ok=True)
    bundle = fit_model(training_data, checkpoint_path)
    bundle.save(new_model.directory)
    checkpoint_path.unlink(missing_ok=True)
    return bundle


def evaluate_segmenter[T](
    dataset: LabelledDataset[T],
    bundle: ModelBundle,
    compute_evaluation: Callable[[Iterable[T], DataOrigin], Evaluation],
    on_progress: ProgressCallback,
    on_message: MessageCallback,
) -> ModelEvaluation:
    """Call `compute_evaluation` on the examples whose subjects `bundle` was not trained on."""
    dataset = dataset.exclude_training_subjects(bundle.card)
    report_notices(dataset, on_message)
    examples = track_progress("Evaluating", dataset.examples, on_progress)
    return ModelEvaluation(bundle, compute_evaluation(examples, dataset.data_origin))
