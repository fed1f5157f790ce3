"""The paper's preprocessing steps."""

import cv2
import numpy as np
import pytest

from models.dermoscopy.features import compute_features
from models.dermoscopy.field_of_view import find_visible_skin
from models.dermoscopy.image_ops import compress_jpeg
from models.dermoscopy.preparation import get_working_shape
from models.vessels.preprocessing import PreprocessingConfig

SKIN = (220, 175, 160)


@pytest.fixture
def skin():
    return np.full((300, 400, 3), SKIN, np.uint8)


def test_find_visible_skin_black_lesion_at_frame_is_included(skin):
    lit = cv2.circle(np.zeros((300, 400), np.uint8), (200, 150), 145, 1, -1) > 0
    field = find_visible_skin(cv2.circle(skin * lit[..., None], (310, 150), 45, (15, 10, 10), -1))
    assert field[150, 310] and not field[~lit].any()
    assert field.sum() > 0.88 * lit.sum()


@pytest.mark.parametrize(
    "colours", [[255], [200], [(230, 200, 190)], [0, 255], [255, 0], [128, 255]], ids=str
)
def test_find_visible_skin_compressed_nested_borders_are_excluded(simulated, colours):
    rgb, expected = simulated.rgb.copy(), np.ones((768, 1024), bool)
    for width_px, colour in zip((120, 50), colours, strict=False):
        interior = np.pad(np.ones((768 - 2 * width_px, 1024 - 2 * width_px), bool), width_px)
        rgb[~interior] = colour
        expected &= interior
    skin = find_visible_skin(compress_jpeg(rgb, 85))
    assert not skin[~expected].any()
    assert skin.sum() > 0.93 * expected.sum()


def test_find_visible_skin_without_frame_is_whole_image(skin):
    assert find_visible_skin(skin).all()


@pytest.mark.parametrize("step", ["inpaint_hair", "inpaint_bubbles"])
def test_inpaint_artefacts_removes_artefact_and_keeps_vessel(skin, step):
    cv2.line(skin, (20, 250), (380, 280), (208, 130, 130), 4)
    with_artefact = skin.copy()
    if step == "inpaint_hair":
        cv2.line(with_artefact, (20, 20), (380, 180), (60, 45, 40), 3)
    else:
        cv2.circle(with_artefact, (200, 100), 20, (255, 240, 235), 2)
    inpainted = PreprocessingConfig(**{step: True}).inpaint_artefacts(with_artefact)
    assert np.abs(inpainted.astype(int) - skin).max() < 10
    assert PreprocessingConfig().inpaint_artefacts(with_artefact) is with_artefact


def test_compute_features_detail_is_invariant_to_illumination(simulated):
    rgb = simulated.rgb[:200, :200]
    bright, dim = (compute_features((rgb * gain).astype(np.uint8), True)[:3] for gain in (1, 0.7))
    assert np.abs(bright - dim).mean() < 0.15 * np.abs(bright).mean()


def test_get_working_shape_scales_long_side_to_1024():
    shapes = [(4000, 6000), (640, 480)]
    assert [get_working_shape(shape) for shape in shapes] == [(683, 1024), (1024, 768)]


@pytest.mark.parametrize(
    ("source_shape", "pixel_um", "expected"),
    [
        ((3000, 4000), 3, (600, 800)),
        ((2400, 3200), 3, (480, 640)),
        ((3000, 4000), None, (768, 1024)),
        ((3000, 4000), 10, (960, 1280)),
        ((300, 400), 3, (192, 256)),
    ],
)
def test_get_input_shape_uses_fixed_pixel_size_within_bounds(source_shape, pixel_um, expected):
    assert (
        PreprocessingConfig(working_pixel_um=15).get_input_shape(source_shape, pixel_um) == expected
    )
    assert PreprocessingConfig().get_input_shape(source_shape, pixel_um) == (768, 1024)
