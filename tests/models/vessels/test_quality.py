"""Quality and skin checks, and their reasons for declining an image."""

import cv2
import numpy as np
import pytest
import skimage.data

from models.dermoscopy.image_ops import blur_image, get_shape, resize_image
from models.errors import InputDeclinedError
from models.images import Photograph
from models.vessels.synthesis.backgrounds import read_image
from tests.support.requirements import require_real_data


def apply_gains(rgb, gains):
    return np.clip(rgb * np.array(gains, np.float32), 0, 255).astype(np.uint8)


def convert_to_grey(rgb):
    return np.repeat(rgb[..., 1:2], 3, axis=2)


def draw_mosaic(rgb):
    """Draw sharp-edged tiles in warm colours."""
    gains = np.random.default_rng(0).uniform(0.3, 1, (24, 32, 1)).repeat(32, 0).repeat(32, 1)
    return apply_gains(rgb, gains)


def draw_text_page(rgb):
    paper = np.full_like(rgb, 255)
    for row in range(40, 740, 40):
        cv2.putText(paper, "A letter of referral " * 3, (20, row), 0, 1, (20, 20, 90), 2)
    return paper


DEGRADATIONS = {
    "grey": (convert_to_grey, "grey"),
    "sepia": (lambda rgb: apply_gains(convert_to_grey(rgb), (1, 0.85, 0.7)), "single tint"),
    "black": (np.zeros_like, "blank"),
    "white": (lambda rgb: np.full_like(rgb, 255), "blank"),
    "one colour": (lambda rgb: np.full_like(rgb, (220, 170, 150)), "blank"),
    "dark": (lambda rgb: rgb // 8, "too dark"),
    "overexposed": (lambda rgb: apply_gains(rgb, 1.9), "overexposed"),
    "blurred": (lambda rgb: blur_image(rgb, 8), "blurred"),
    "foliage": (lambda rgb: apply_gains(rgb, (0.4, 1, 0.4)), "not look like skin"),
    "retina": (lambda rgb: apply_gains(rgb, (1, 0.4, 0.15)), "not look like skin"),
    "objects": (draw_mosaic, "not look like skin"),
    "document": (draw_text_page, "white"),
    "thumbnail": (lambda rgb: resize_image(rgb, (96, 128)), "too small"),
    "strip": (lambda rgb: rgb[:220], "strip"),
}


@pytest.mark.parametrize(("degrade", "reason"), DEGRADATIONS.values(), ids=DEGRADATIONS)
def test_analyse_degraded_image_is_declined_with_reason(model, simulated, degrade, reason):
    rgb = degrade(simulated.rgb)
    with pytest.raises(InputDeclinedError, match=reason):
        model.analyse(Photograph(rgb, get_shape(rgb)))


def test_analyse_research_accepts_non_skin_image(model, simulated):
    rgb = apply_gains(simulated.rgb, (1, 0.4, 0.15))
    assert model.analyse(Photograph(rgb, get_shape(rgb)), research=True).mask.shape == (768, 1024)


@pytest.mark.parametrize("name", ["astronaut", "cat", "coffee", "rocket", "immunohistochemistry"])
def test_analyse_real_non_skin_photograph_is_declined(model, name):
    rgb = getattr(skimage.data, name)()
    with pytest.raises(InputDeclinedError, match="not look like skin"):
        model.analyse(Photograph(rgb, get_shape(rgb)))


def test_check_skin_accepts_blue_illumination_and_declines_shaded_grey(model, simulated):
    cold = apply_gains(simulated.rgb, (0.7, 0.95, 1.1))
    assert model.analyse(Photograph(cold, get_shape(cold))).mask.any()
    gradient = np.linspace((0.9, 0.95, 1), (1, 0.95, 0.85), 1024)
    shaded = apply_gains(convert_to_grey(simulated.rgb), gradient)
    with pytest.raises(InputDeclinedError, match="not those of skin"):
        model.analyse(Photograph(shaded, get_shape(shaded)))


def test_analyse_textured_lesion_on_overexposed_skin_is_accepted_with_note(model):
    rgb = read_image(require_real_data("dermoscopy/train/ISIC_0000155.jpg"))
    finding = model.analyse(Photograph(rgb, get_shape(rgb)))
    assert any("overexposed" in note.text for note in finding.notes)
