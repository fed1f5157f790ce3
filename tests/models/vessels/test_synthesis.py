"""Synthetic training data."""

from pathlib import Path

import numpy as np
import pytest

from models.vessels.morphometry import compute_morphometry
from models.vessels.shapes import VesselShape
from models.vessels.simulator import simulate_photograph
from models.vessels.synthesis.backgrounds import Background, ImageSplit
from models.vessels.synthesis.boxes import TRAINING_BOXES, Box, read_boxes
from models.vessels.synthesis.distractors import DISTRACTORS, draw_distractor_tile
from models.vessels.synthesis.patterns import DrawnPattern, draw_layer
from models.vessels.synthesis.vessel_tiles import draw_vessel_tile
from tests.support.requirements import require_real_data

TUNING_BOXES = Path(__file__).parents[3] / "benchmarks" / "vessels_tuning_boxes.csv"


def test_draw_layer_has_morphometry_of_its_pattern():
    dotted, linear, arborizing = (
        compute_morphometry(
            np.hstack(
                [draw_layer(np.random.default_rng(s), pattern, (320, 320)).mask for s in range(4)]
            )
        )
        for pattern in (DrawnPattern.DOTTED, DrawnPattern.LINEAR, DrawnPattern.ARBORIZING)
    )
    assert dotted.length_px / dotted.count < 2 * dotted.mean_calibre_px
    assert linear.length_px / linear.count > 4 * linear.mean_calibre_px
    assert linear.branch_points < linear.count
    assert arborizing.branch_points > 2 * arborizing.count


def test_draw_vessel_tile_labels_every_shape_and_keeps_centre_line_in_mask():
    labelled = set()
    for index in range(16):
        _, mask, centre_line, labels = draw_vessel_tile((0, index))
        assert 0 < centre_line.sum(dtype=int) == (centre_line * mask).sum(dtype=int)
        labelled |= set(labels[mask > 0].tolist())
    assert labelled == {shape.label for shape in VesselShape}


def test_draw_distractor_tile_is_finite_and_not_empty():
    for index in range(len(DISTRACTORS)):
        tile = draw_distractor_tile(index)
        assert np.isfinite(tile).all() and np.abs(tile).max() > 0.3


@pytest.mark.parametrize("pattern", DrawnPattern)
def test_draw_layer_mask_covers_high_density(pattern):
    layer = draw_layer(np.random.default_rng(0), pattern, (256, 256))
    assert layer.density[layer.mask].mean() > 8 * layer.density[~layer.mask].mean()


def test_simulate_photograph_is_deterministic(simulated):
    assert np.array_equal(simulate_photograph(1).rgb, simulated.rgb)
    assert simulate_photograph(2, (300, 400)).mask.shape == (300, 400)


def test_simulate_photograph_lesion_mask_covers_darker_skin(simulated):
    assert (
        simulated.rgb[simulated.lesion_mask].mean()
        < 0.8 * simulated.rgb[~simulated.lesion_mask].mean()
    )


def test_background_real_vessels_are_ignored(simulated):
    ignore_mask = Background.from_image(simulated.rgb).ignore_mask
    assert ignore_mask[simulated.mask].mean() > 0.7 > 0.3 > ignore_mask.mean()


def test_refine_labels_uses_boxes_for_pseudo_labels_and_hard_negatives(simulated):
    boxes = [Box(0, 0, 0.5, 1, True, "vessel"), Box(0.5, 0, 1, 1, False, "hair")]
    logits = np.where(simulated.mask, 5, -5).astype(np.float32)
    refined = Background.from_image(simulated.rgb, boxes).refine_labels(logits)
    assert refined.vessels[:, :512].any() and not refined.vessels[:, 512:].any()
    assert refined.hard_negatives and all(column > 480 for _, column in refined.hard_negatives)


def test_box_agreement_follows_mask_fraction():
    mask = np.zeros((200, 200), bool)
    vessel, none = Box(0, 0, 0.5, 0.5, True, "linear"), Box(0, 0, 0.5, 0.5, False, "hair")
    agreements = []
    for vessel_px in (9, 10, 49, 50):
        mask[0, :vessel_px] = True
        agreements.append((vessel.agrees_with(mask), none.agrees_with(mask)))
    assert agreements == [(False, True), (False, False), (False, False), (True, False)]


def test_image_split_subsets_are_disjoint():
    image_split = ImageSplit.from_directory(require_real_data("dermoscopy/train"))
    test_paths = image_split.test
    image_split = image_split.add_lesions(require_real_data("lesions/manifest.csv"))
    assert image_split.test == test_paths
    training, validation = (
        {path.stem for path in part} for part in (image_split.training, image_split.validation)
    )
    assert not {path.stem for path in test_paths} & (training | validation)
    assert set(read_boxes(TRAINING_BOXES)) <= training
    assert set(read_boxes(TUNING_BOXES)) <= validation
    assert not set(read_boxes(require_real_data("dermoscopy/reference.csv"))) & (
        training | validation
    )
