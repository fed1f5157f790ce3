"""Compositing, augmentation and losses on tensors. Requires the `train` extra."""

from dataclasses import replace

import numpy as np
import pytest

from models.dermoscopy.features import compute_features
from models.dermoscopy.image_ops import compress_jpeg
from models.vessels.synthesis.backgrounds import Background
from models.vessels.synthesis.distractors import draw_distractor_tile
from models.vessels.synthesis.vessel_tiles import draw_vessel_tile
from tests.support.requirements import require_module


@pytest.fixture(scope="module")
def torch():
    return require_module("torch")


@pytest.fixture(scope="module")
def sampler(torch, simulated):
    patch_sampler = require_module("models.vessels.synthesis.patch_sampler")
    tiles = patch_sampler.Tiles(
        torch.from_numpy(np.stack([draw_vessel_tile((0, index)) for index in range(3)])),
        torch.from_numpy(draw_distractor_tile(0)[None]),
    )
    background = replace(Background.from_image(simulated.rgb), vessels=simulated.mask)
    return patch_sampler.SyntheticPatchSampler([background], tiles, batch_size=10, patch_px=96)


def to_batch(torch, rgb):
    return torch.from_numpy(rgb.astype(np.float32)).permute(2, 0, 1)[None]


def test_sample_batch_depends_only_on_seed(sampler):
    first, repeated, other = (
        sampler.sample_batch(np.random.default_rng(seed)).features for seed in (1, 1, 2)
    )
    assert first.isfinite().all()
    assert first.equal(repeated) and not first.equal(other)


def test_sample_batch_ground_truth_lies_on_blood_coloured_detail(sampler):
    batch = sampler.sample_batch(np.random.default_rng(0))
    magenta, is_vessel = batch.features[:, 1:2], batch.ground_truth > 0.5
    assert magenta[is_vessel].mean() > magenta[~is_vessel].mean() + 0.5


def test_compute_consistency_loss_is_low_only_for_aligned_views(sampler):
    compute_loss = require_module("models.vessels.training.losses").compute_consistency_loss
    batch = sampler.sample_batch(np.random.default_rng(0))
    logits, count = 8 * batch.ground_truth - 4, batch.consistency_pair_count
    aligned = compute_loss(logits[:count], logits[-count:], batch.consistency_margin_px)
    assert aligned < 0.1 * compute_loss(logits[:count], logits[-count:], margin_px=0)


def test_compute_centre_line_loss_penalises_gap_and_not_thinning(torch):
    compute_loss = require_module("models.vessels.training.losses").compute_centre_line_loss
    centre_line = torch.zeros(1, 1, 9, 99)
    centre_line[..., 4, :] = 1
    with_gap = torch.ones_like(centre_line)
    with_gap[..., 40:50] = 0
    assert compute_loss(centre_line, centre_line) == 0
    assert compute_loss(with_gap, centre_line).item() == pytest.approx(0.1)


def test_compute_batch_features_matches_inference_features(torch, simulated):
    rgb = simulated.rgb[200:392, 300:492]
    tensor_ops = require_module("models.vessels.synthesis.tensor_ops")
    actual = tensor_ops.compute_batch_features(to_batch(torch, rgb))[0].numpy()
    errors = np.abs(actual - compute_features(rgb, normalise=True))
    assert errors[:, 40:-40, 40:-40].mean(axis=(1, 2)).max() < 0.02


def test_simulate_jpeg_approximates_libjpeg(torch, simulated):
    rgb = simulated.rgb[:96, :96]
    random = require_module("models.vessels.synthesis.batch_random").BatchRandom(
        np.random.default_rng(0), 1, torch.device("cpu")
    )
    augmentation = require_module("models.vessels.synthesis.augmentation")
    actual = augmentation.simulate_jpeg(random, to_batch(torch, rgb), (75, 75))
    expected = to_batch(torch, compress_jpeg(rgb, 75))
    assert (actual - expected).abs().mean() < 0.6 * (to_batch(torch, rgb) - expected).abs().mean()
