"""A wholly synthetic dermoscopy photograph with known vessels, for demonstrations and tests."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from models.dermoscopy.image_ops import (
    Floats,
    Mask,
    Rgb,
    Shape,
    blur_image,
    resize_image,
    resize_mask,
)
from models.dermoscopy.preparation import get_working_shape
from models.vessels.synthesis import distractors
from models.vessels.synthesis.compositing import (
    apply_absorption,
    composite_vessels,
    sample_melanin_absorption,
    to_uint8,
)
from models.vessels.synthesis.patterns import generate_noise

_FIELD_UM = 12_800
"""The length of the image's long side."""


@dataclass(frozen=True)
class SimulatedPhotograph:
    """An RGB image, its vessel mask, its pixel size, and the mask of its naevus."""

    rgb: Rgb
    mask: Mask
    pixel_um: float
    lesion_mask: Mask


def simulate_photograph(seed: int, shape: Shape = (768, 1024)) -> SimulatedPhotograph:
    """Simulate skin with an off-centre naevus, hair and two vessel patterns, at `shape`."""
    rng = np.random.default_rng(seed)
    canvas = get_working_shape(shape)
    skin, lesion_mask = _simulate_skin(rng, canvas)
    rgb, mask = composite_vessels(rng, to_uint8(skin), density_range=(0.18, 0.4))
    hairs = distractors.draw_hairs(rng, canvas, spacing_px=260)
    rgb = resize_image(
        to_uint8(apply_absorption(rgb.astype(np.float32), hairs, (0.9, 1.1, 1.2))), shape
    )
    sensor_noise = 1.5 * rng.standard_normal((*shape, 1), np.float32)
    return SimulatedPhotograph(
        to_uint8(rgb + sensor_noise),
        resize_mask(mask & (hairs < 0.5), shape),
        _FIELD_UM / max(shape),
        resize_mask(lesion_mask, shape),
    )


def _simulate_skin(rng: Generator, shape: Shape) -> tuple[Floats, Mask]:
    row_indices, column_indices = np.indices(shape, np.float32)
    rows, columns = row_indices / shape[0], column_indices / shape[1]
    light = 1 - 0.35 * ((rows - 0.5) ** 2 + (columns - 0.5) ** 2)
    tone = np.array([226, 186, 170], np.float32) * np.float32(rng.uniform(0.88, 1.04))
    skin = apply_absorption(
        light[..., None] * tone, 0.02 * generate_noise(rng, shape, 90), (0.2, 1, 0.7)
    )

    row, column = 0.5 + rng.choice([-1, 1], 2) * rng.uniform(0.08, 0.18, 2)
    distance = np.hypot((rows - row) / rng.uniform(0.2, 0.3), (columns - column) / 0.2)
    boundary = (
        distance + 0.13 * generate_noise(rng, shape, 110) + 0.04 * generate_noise(rng, shape, 25)
    )
    mole = blur_image(np.clip(3 * (1 - boundary), 0, 1).astype(np.float32), 3)
    pigment = mole * (
        0.5
        + 0.1 * generate_noise(rng, shape, 50)
        + 0.3 * distractors.draw_pigment_network(rng, shape)
    )
    texture = 0.012 * generate_noise(rng, shape, 22) + 0.012 * generate_noise(rng, shape, 4)
    skin = apply_absorption(
        skin, (pigment + texture).astype(np.float32), sample_melanin_absorption(rng)
    )
    return skin, mole > 0.5
