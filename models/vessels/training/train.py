"""Train or fine-tune a vessel model on annotated photographs. Requires the `train` extra."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from numpy.random import Generator
from torch import nn
from torch.nn import functional

from models.bundle import ModelBundle, ModelCard, TrainingData
from models.dermoscopy.features import get_channel_count
from models.errors import DermnodeError
from models.holdout import split_by_subject
from models.vessels import ANALYSIS_NAME
from models.vessels.evaluation import evaluate_model
from models.vessels.model import VesselModel
from models.vessels.segmenter import SegmenterParameters
from models.vessels.shapes import SHAPE_STRIDE_PX
from models.vessels.training import networks, onnx_io
from models.vessels.training.batch import TrainingBatch
from models.vessels.training.config import TrainingConfig
from models.vessels.training.dataset import AnnotatedPhotograph
from models.vessels.training.loop import Checkpoint, Progress, Schedule, fit_network, resolve_device
from models.vessels.training.patch_sampler import AnnotatedPatchSampler

_FINE_TUNING_LR_SCALE = 0.3


def train_model(
    examples: Iterable[AnnotatedPhotograph],
    data: TrainingData,
    config: TrainingConfig,
    *,
    name: str = "vessels",
    version: str = "1",
    start: ModelBundle | None = None,
    device: str = "auto",
    checkpoint: Path | None = None,
    progress: Progress = lambda completed, total, loss: None,
) -> ModelBundle:
    """Return a trained bundle, evaluated on the held-out subjects if there are any.

    `start` is fine-tuned; its architecture and preprocessing override those of `config`. An
    identical call resumes from `checkpoint`, which the caller deletes after saving the bundle.
    """
    torch_device = resolve_device(device)
    if config.steps < 1 or config.batch_size < 1:
        raise DermnodeError(
            f"steps ({config.steps}) and batch_size ({config.batch_size}) must be at least 1"
        )
    classifies_shapes = False
    if start is not None:
        start_parameters = SegmenterParameters.from_card(start.card)
        classifies_shapes = start_parameters.classifies_shapes
        config = replace(
            config,
            architecture=start_parameters.architecture,
            preprocessing=start_parameters.preprocessing,
        )
    training, test = split_by_subject([example.downsample() for example in examples])
    if not training:
        raise DermnodeError("there are no images to train on")
    sampler = AnnotatedPatchSampler(training, config, torch_device)
    parameters = SegmenterParameters(
        architecture=config.architecture,
        preprocessing=config.preprocessing,
        classifies_shapes=classifies_shapes,
    )
    subjects = len({example.subject for example in training})
    card = ModelCard(
        kind=ANALYSIS_NAME,
        name=name,
        version=version,
        training=data.model_copy(update={"subjects": subjects, "samples": len(training)}),
        evaluation=None,
        limits=(f"Fine-tuned from {start.card.label}.",) if start else (),
        parameters=parameters.model_dump(mode="json"),
    )

    torch.manual_seed(config.seed)
    network = networks.build_network(
        config.architecture, get_channel_count(config.preprocessing.normalise), classifies_shapes
    )
    if start is not None:
        onnx_io.load_onnx(network, start.weights)
    sample_batch: Callable[[Generator], TrainingBatch] = sampler.sample_batch
    if classifies_shapes:
        teacher = copy.deepcopy(network).to(torch_device).eval()
        sample_batch = _add_shape_targets(sample_batch, teacher)
    schedule = Schedule(config.steps, config.seed, _FINE_TUNING_LR_SCALE if start else 1)
    checkpoint_file = (
        Checkpoint(checkpoint, _compute_run_digest(training, config, start)) if checkpoint else None
    )
    fit_network(network, sample_batch, schedule, torch_device, checkpoint_file, progress)

    bundle = ModelBundle.create(card, onnx_io.export_onnx(network, sampler.sample_features()))
    if not test:
        return bundle
    evaluation = evaluate_model(VesselModel(bundle, torch.get_num_threads()), test, data.images)
    return ModelBundle.create(card.model_copy(update={"evaluation": evaluation}), bundle.weights)


def _add_shape_targets(
    sample_batch: Callable[[Generator], TrainingBatch], teacher: nn.Module
) -> Callable[[Generator], TrainingBatch]:
    """Take shape targets from `teacher`, so that fine-tuning on plain masks preserves them."""

    @torch.no_grad()
    def sample_batch_with_shapes(rng: Generator) -> TrainingBatch:
        batch = sample_batch(rng)
        coverage = functional.avg_pool2d(batch.ground_truth * batch.weight, SHAPE_STRIDE_PX)
        return replace(batch, shape_targets=coverage * teacher(batch.features)[1].softmax(1))

    return sample_batch_with_shapes


def _compute_run_digest(
    examples: Sequence[AnnotatedPhotograph], config: TrainingConfig, start: ModelBundle | None
) -> str:
    digest = hashlib.sha256(repr((config, start and start.card.sha256)).encode())
    for example in examples:
        for array in (example.rgb, example.mask, example.annotated_region):
            digest.update(array.tobytes())
    return digest.hexdigest()
