import numpy as np
import pytest

from models.errors import InputDeclinedError
from models.images import Stack
from models.strata.borders import crop_border
from models.strata.preprocessing import preprocess_stack

IMAGES = np.random.default_rng(0).integers(10, 240, (4, 150, 150), np.uint8)
RADII = np.hypot(*(np.indices((150, 150)) - 74.5))


def test_crop_border_no_border_returns_same_images():
    images = np.where(RADII < 20, 0, IMAGES)
    images[0] = 0
    cropped, notes = crop_border(images, 100)
    np.testing.assert_array_equal(cropped, images)
    assert notes == ()


@pytest.mark.parametrize("level", [0, 255])
def test_crop_border_rectangular_border_is_removed(level):
    images = IMAGES.copy()
    images[:, 120:], images[:, :, :15] = level, level
    cropped, (note,) = crop_border(images, 100)
    np.testing.assert_array_equal(cropped, IMAGES[:, :117, 18:])
    assert "28% of every section" in note.text


def test_crop_border_circular_shutter_gives_inscribed_rectangle():
    cropped, _ = crop_border(np.where(RADII > 74, 0, IMAGES), 90)
    assert np.min(cropped) >= 10
    assert min(cropped[0].shape) >= 95


def test_crop_border_small_opening_is_declined():
    with pytest.raises(InputDeclinedError, match="too small a field"):
        crop_border(np.where(RADII > 50, 0, IMAGES), 100)


def test_preprocess_stack_with_border_is_cropped_with_note():
    y, x = np.indices((150, 150))
    section = (120 + 50 * np.sin(x / 4) * np.sin(y / 5) + IMAGES[0] / 20).astype(np.uint8)
    section[120:] = 0
    preprocessed = preprocess_stack(Stack([section] * 4, (0, 2, 4, 6), 2.0, 255))
    assert preprocessed.parts[0].shape == (117, 150)
    assert "border covers 20%" in preprocessed.layout.notes[0].text
