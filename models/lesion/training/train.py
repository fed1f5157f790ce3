"""Training or fine-tuning a lesion model in one call."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from models.bundle import ModelBundle, ModelCard, TrainingData
from models.errors import DermnodeError
from models.lesion import ANALYSIS_NAME
from models.lesion.dataset import LesionExample, split_validation
from models.lesion.evaluation import POOR_JACCARD, evaluate_segmenter, score_example
from models.lesion.segmenter import LesionParameters, LesionSegmenter
from models.lesion.training.config import TrainingConfig
from models.lesion.training.loop import Checkpoint, fit_network
from models.lesion.training.network import LesionNetwork
from models.lesion.training.onnx_io import export_onnx, load_onnx
from models.lesion.training.pretrained import ENCODER_CREDIT, download_encoder, load_encoder
from models.lesion.training.sampler import BatchSampler
from models.progress import ProgressCallback, ignore_progress

_FINE_TUNING_RATE_FACTOR = 0.3
_DEFAULT_MIN_CONFIDENCE = 0.5
_UNSURE_QUANTILE = 0.05
"""The fraction of good validation outlines that calibration marks as unsure."""
_MIN_CALIBRATION_COUNT = 20


def train_model(
    examples: Sequence[LesionExample],
    training_data: TrainingData,
    config: TrainingConfig,
    *,
    test_examples: Sequence[LesionExample] = (),
    name: str = "lesion",
    version: str = "1",
    start: ModelBundle | Path | None = None,
    device_name: str = "auto",
    checkpoint_path: Path | None = None,
    report_progress: ProgressCallback = ignore_progress,
) -> ModelBundle:
    """Return a bundle trained on `examples`, and evaluated on `test_examples` if there are any.

    `start` is a bundle to fine-tune, the path of the pretrained encoder's safetensors file, or
    None to download that file. 15% of the subjects in `examples` are not fitted; they calibrate
    the unsure check. The same call resumes from `checkpoint_path`, which the caller deletes once
    the bundle is saved. Raises DermnodeError for unusable examples, `start` or `device_name`.
    """
    device = _select_device(device_name)
    if shared := {each.subject for each in examples} & {each.subject for each in test_examples}:
        raise DermnodeError(f"{len(shared)} subject(s) are in both the train and the test split")
    fitting, validation = split_validation(examples)
    if not any(example.mask.any() for example in fitting):
        raise DermnodeError(
            f"there is no lesion to train on: of {len(examples)} image(s), {len(validation)} are "
            "held out for validation and no other has a mask that marks a lesion"
        )

    if isinstance(start, ModelBundle):
        parameters = LesionParameters.from_card(start.card)
        config = replace(
            config,
            block_count=parameters.block_count,
            encoder_learning_rate=config.encoder_learning_rate * _FINE_TUNING_RATE_FACTOR,
            decoder_learning_rate=config.decoder_learning_rate * _FINE_TUNING_RATE_FACTOR,
        )
        origin = f"Fine-tuned from {start.card.label}."
    else:
        parameters = LesionParameters(
            block_count=config.block_count, min_confidence=_DEFAULT_MIN_CONFIDENCE
        )
        origin = f"The encoder was initialised from {ENCODER_CREDIT}."
    counts = {"subjects": len({each.subject for each in examples}), "samples": len(examples)}
    card = ModelCard(
        kind=ANALYSIS_NAME,
        name=name,
        version=version,
        training=training_data.model_copy(update=counts),
        evaluation=None,
        limits=(origin,),
        parameters=parameters.model_dump(mode="json"),
    )

    network = _build_network(config, start)
    checkpoint = None
    if checkpoint_path is not None:
        checkpoint = Checkpoint(checkpoint_path, _digest_run(fitting, config, network))
    fit_network(network, BatchSampler(fitting, device), config, device, checkpoint, report_progress)

    bundle = _calibrate_bundle(ModelBundle.create(card, export_onnx(network)), validation)
    if not test_examples:
        return bundle
    segmenter = LesionSegmenter(bundle, torch.get_num_threads())
    evaluation = evaluate_segmenter(segmenter, test_examples, training_data.images)
    return ModelBundle.create(
        bundle.card.model_copy(update={"evaluation": evaluation}), bundle.weights
    )


def _build_network(config: TrainingConfig, start: ModelBundle | Path | None) -> LesionNetwork:
    torch.manual_seed(config.seed)
    network = LesionNetwork(config.block_count, config.drop_path_rate)
    if isinstance(start, ModelBundle):
        load_onnx(network, start.weights)
    else:
        load_encoder(network.encoder, start or download_encoder())
    return network


def _calibrate_bundle(bundle: ModelBundle, validation: Sequence[LesionExample]) -> ModelBundle:
    """Set `min_confidence` from the good validation outlines, or state that they were too few."""
    segmenter = LesionSegmenter(bundle, torch.get_num_threads())
    scores = [score_example(segmenter, example) for example in validation]
    confidences = [score.confidence for score in scores if (score.jaccard or 0) >= POOR_JACCARD]
    card = bundle.card
    if len(confidences) < _MIN_CALIBRATION_COUNT:
        limit = (
            f"The unsure check was not calibrated for these weights: {len(confidences)} validation "
            f"photograph(s) were outlined well, and it requires {_MIN_CALIBRATION_COUNT}."
        )
        card = card.model_copy(update={"limits": (*card.limits, limit)})
    else:
        threshold = round(float(np.quantile(confidences, _UNSURE_QUANTILE)), 3)
        parameters = card.parameters | {"min_confidence": threshold}
        card = card.model_copy(update={"parameters": parameters})
    return ModelBundle.create(card, bundle.weights)


def _select_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (AssertionError, RuntimeError) as error:
        raise DermnodeError(f"torch cannot use the device {name!r} here; try cpu") from error


def _digest_run(
    examples: Sequence[LesionExample], config: TrainingConfig, network: LesionNetwork
) -> str:
    digest = hashlib.sha256(repr(config).encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.numpy().tobytes())
    for example in examples:
        digest.update(example.rgb.tobytes())
        digest.update(example.mask.tobytes())
    return digest.hexdigest()
