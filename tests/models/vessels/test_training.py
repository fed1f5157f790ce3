"""The trainer. Needs the `train` extra."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from models.bundle import DataOrigin, TrainingData
from models.errors import DermnodeError
from models.holdout import Split
from models.vessels.architecture import Architecture
from models.vessels.segmenter import Segmenter
from models.vessels.synthesis.boxes import TRAINING_BOXES, read_boxes
from models.vessels.training.config import TrainingConfig
from models.vessels.training.dataset import AnnotatedPhotograph
from tests.support.requirements import require_module

DATA = TrainingData(description="Simulated", images=DataOrigin.SIMULATED)


@pytest.fixture(autouse=True)
def torch():
    torch = require_module("torch")
    torch.set_num_threads(1)
    return torch


@pytest.fixture
def train():
    return require_module("models.vessels.training.train").train_model


@pytest.fixture(scope="module")
def examples(simulated):
    halves = {Split.TRAIN: slice(0, 384), Split.TEST: slice(384, 768)}
    return [
        AnnotatedPhotograph(simulated.rgb[rows], simulated.mask[rows], split, split=split)
        for split, rows in halves.items()
    ]


def test_train_model_learns_and_evaluates_on_held_out_subject(train, examples):
    card = train(examples, DATA, TrainingConfig(steps=70, batch_size=4)).card
    assert (card.training.samples, card.evaluation.samples) == (1, 1)
    assert card.evaluation.figures["dice"] > 0.6


def test_train_model_interrupted_run_resumes_to_same_weights(
    train, examples, tmp_path, monkeypatch
):
    monkeypatch.setattr("models.vessels.training.loop._CHECKPOINT_INTERVAL_S", 0)
    config, checkpoint, steps = (
        TrainingConfig(steps=4, batch_size=2),
        tmp_path / "checkpoint.pt",
        [],
    )

    def interrupt(done, total, loss):
        steps.append(done)
        if steps == [1, 2]:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(examples[:1], DATA, config, checkpoint=checkpoint, progress=interrupt)
    with pytest.raises(DermnodeError, match="other images or options"):
        train(examples[:1], DATA, replace(config, seed=1), checkpoint=checkpoint)
    resumed = train(examples[:1], DATA, config, checkpoint=checkpoint, progress=interrupt)
    assert steps == [1, 2, 3, 4]
    assert resumed.weights == train(examples[:1], DATA, config).weights


def test_train_model_fine_tunes_start_bundle(train, examples, shipped):
    card = train(examples, DATA, TrainingConfig(steps=2, batch_size=4), start=shipped).card
    assert card.evaluation.figures["dice"] > 0.8
    assert card.parameters["classifies_shapes"]
    assert shipped.card.label in card.limits[0]


def test_train_model_paper_architecture_trains_and_runs(train, examples, simulated):
    bundle = train(examples[:1], DATA, TrainingConfig(Architecture.PAPER, steps=1, batch_size=1))
    assert len(bundle.weights) / 4 == pytest.approx(31e6, rel=0.01)
    assert Segmenter(bundle).segment(simulated.rgb[:50, :70]).mask.shape == (50, 70)


def test_weight_tying_makes_network_equivariant(torch):
    network = (
        require_module("models.vessels.training.networks")
        .build_network(Architecture.RESIDUAL, 6, True)
        .eval()
    )
    require_module("models.vessels.training.weight_tying").WeightTying(network).tie_weights()
    image = 1000 * torch.randn(1, 6, 32, 48)
    assert network(image)[0].std() > 0.01
    for transform in (lambda x: x.flip(-1), lambda x: x.rot90(1, (-2, -1))):
        for actual, output in zip(network(transform(image)), network(image), strict=True):
            assert torch.allclose(actual, transform(output), atol=1e-4)


def test_train_model_invalid_input_raises(train, examples):
    unannotated = replace(examples[0], mask=np.zeros_like(examples[0].mask))
    with pytest.raises(DermnodeError, match="no vessels"):
        train([unannotated], DATA, TrainingConfig())
    with pytest.raises(DermnodeError, match="device 'abacus'"):
        train(examples, DATA, TrainingConfig(), device="abacus")


@pytest.mark.parametrize("trains_segmentation", [False, True])
def test_rebuild_model_changes_masks_only_if_segmentation_is_trained(
    torch, shipped, model, simulated, tmp_path, trains_segmentation
):
    rebuild = require_module("models.vessels.rebuild")
    name = next(n for n, boxes in read_boxes(TRAINING_BOXES).items() if any(b.shape for b in boxes))
    Image.fromarray(simulated.rgb[:256]).save(path := tmp_path / f"{name}.jpg")
    image_split = rebuild.ImageSplit([path], [], [path])
    rounds = (rebuild.Schedule(1, seed=1), rebuild.Schedule(1, seed=2))
    config = rebuild.RebuildConfig(rounds, 2, 64, 2, 1, trains_segmentation)
    with ThreadPoolExecutor(1) as executor:
        bundle = rebuild.rebuild_model(
            image_split, config, tmp_path, torch.device("cpu"), executor, start=shipped
        )
    assert rebuild.attach_evaluation(bundle, image_split, None).card.evaluation.samples == 1
    actual, expected = (
        s.segment(simulated.rgb[:256]) for s in (Segmenter(bundle), model.segmenter)
    )
    assert np.array_equal(actual.mask, expected.mask) != trains_segmentation
