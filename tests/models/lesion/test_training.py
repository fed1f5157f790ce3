"""The trainer. Requires the `train` extra."""

import numpy as np
import pytest

pytest.importorskip("torch")

import torch

from models.bundle import DataOrigin, ModelBundle, ModelCard, TrainingData
from models.dermoscopy.onnx_session import open_session
from models.errors import DermnodeError, InvalidBundleError
from models.lesion import ANALYSIS_NAME
from models.lesion.dataset import LesionExample
from models.lesion.inference import INPUT_NAME
from models.lesion.segmenter import LesionParameters
from models.lesion.training import loop
from models.lesion.training.config import TrainingConfig
from models.lesion.training.network import LesionNetwork
from models.lesion.training.onnx_io import export_onnx, load_onnx
from models.lesion.training.sampler import BatchSampler
from models.lesion.training.train import train_model

CPU = torch.device("cpu")
TRAINING_DATA = TrainingData(description="Dark rectangles", images=DataOrigin.SIMULATED)


def build_example(subject):
    rgb, mask = np.full((120, 160, 3), (220, 180, 160), np.uint8), np.zeros((120, 160), bool)
    mask[30:70, 30:80] = True
    rgb[mask] = 60, 35, 25
    rgb += np.random.default_rng(0).integers(0, 20, rgb.shape, np.uint8)
    return LesionExample(rgb, mask, subject)


EXAMPLES = [build_example(subject) for subject in "abc"]


def build_network():
    torch.manual_seed(0)
    return LesionNetwork(block_count=1, drop_path_rate=0.1)


@pytest.fixture(scope="module")
def small_bundle():
    card = ModelCard(
        kind=ANALYSIS_NAME,
        name="small",
        version="1",
        training=TRAINING_DATA,
        evaluation=None,
        parameters={"block_count": 1, "min_confidence": 0.4},
    )
    return ModelBundle.create(card, export_onnx(build_network()))


def test_sample_batch_masks_follow_the_augmented_images(monkeypatch):
    monkeypatch.setattr("models.lesion.training.sampler._SKIN_CROP_PROBABILITY", 0.3)
    torch.manual_seed(0)
    images, masks = BatchSampler(EXAMPLES, CPU).sample_batch(24)
    assert 0 <= images.min() <= images.max() <= 1
    pairs = [(image[1], mask[0]) for image, mask in zip(images, masks, strict=True)]
    lesions = [(green, mask) for green, mask in pairs if mask.mean() > 0.05]
    assert 12 <= len(lesions) < len(pairs)
    for green, mask in lesions:
        assert green[mask > 0.9].median() < 0.8 * green[mask < 0.1].median()


def test_load_onnx_shipped_weights_match_onnxruntime(shipped_bundle):
    network = LesionNetwork(LesionParameters.from_card(shipped_bundle.card).block_count).eval()
    load_onnx(network, shipped_bundle.weights)
    torch.manual_seed(0)
    images, _ = BatchSampler(EXAMPLES, CPU).sample_batch(1)
    (logits,) = open_session(shipped_bundle.weights, 1).run(None, {INPUT_NAME: images.numpy()})
    with torch.no_grad():
        expected = network(images).sigmoid()
    assert expected.max() > 0.9
    assert (torch.from_numpy(logits).sigmoid() - expected).abs().mean() < 0.01


def test_load_onnx_deeper_network_raises(small_bundle):
    with pytest.raises(InvalidBundleError, match=r"no tensor encoder\.blocks\.1"):
        load_onnx(LesionNetwork(block_count=2), small_bundle.weights)


def test_fit_network_resumed_run_equals_uninterrupted_run(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_REPORT_INTERVAL_STEPS", 1)
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL_STEPS", {"cpu": 2})
    sampler, config = BatchSampler(EXAMPLES, CPU), TrainingConfig(step_count=3, batch_size=1)
    checkpoint = loop.Checkpoint(tmp_path / "checkpoint", "first run")
    steps = []

    def record_step(stage, step, step_count):
        steps.append(step)
        if steps == [1, 2]:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        loop.fit_network(build_network(), sampler, config, CPU, checkpoint, record_step)
    resumed, expected = build_network(), build_network()
    loop.fit_network(resumed, sampler, config, CPU, checkpoint, record_step)
    assert steps == [1, 2, 3]
    loop.fit_network(expected, sampler, config, CPU, None, record_step)
    torch.testing.assert_close(resumed.state_dict(), expected.state_dict())
    other_run = loop.Checkpoint(checkpoint.path, "second run")
    with pytest.raises(DermnodeError, match="other images or settings"):
        loop.fit_network(resumed, sampler, config, CPU, other_run, record_step)


def test_train_model_fine_tuning_returns_an_evaluated_bundle(small_bundle, tmp_path):
    config = TrainingConfig(step_count=2, batch_size=1)
    train_model(
        EXAMPLES, TRAINING_DATA, config, test_examples=[build_example("d")], start=small_bundle
    ).save(tmp_path)
    bundle = ModelBundle.load(tmp_path)
    assert bundle.weights != small_bundle.weights
    assert bundle.card.parameters == small_bundle.card.parameters
    assert (bundle.card.training.samples, bundle.card.evaluation.samples) == (3, 1)
    assert small_bundle.card.label in bundle.card.limits[0]
    assert "not calibrated" in bundle.card.limits[1]


@pytest.mark.parametrize(
    ("examples", "options", "message"),
    [
        ([], {}, "no lesion to train on"),
        (EXAMPLES, {"test_examples": EXAMPLES[:1]}, "both the train and the test split"),
        (EXAMPLES, {"device_name": "abacus"}, "device 'abacus'"),
        (EXAMPLES, {}, r"not a readable model\.safetensors"),
    ],
)
def test_train_model_bad_input_names_the_cause(tmp_path, examples, options, message):
    config = TrainingConfig(block_count=1)
    with pytest.raises(DermnodeError, match=message):
        train_model(examples, TRAINING_DATA, config, start=tmp_path / "missing", **options)


@pytest.mark.parametrize("name", ["step_count", "batch_size", "block_count"])
def test_training_config_zero_count_raises(name):
    with pytest.raises(DermnodeError, match=name):
        TrainingConfig(**{name: 0})
