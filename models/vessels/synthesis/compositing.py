"""Compositing of drawn structures into skin by the Beer-Lambert law."""

import numpy as np
from numpy.random import Generator

from models.dermoscopy.field_of_view import find_lit_region
from models.dermoscopy.image_ops import Floats, Mask, Rgb, blur_image, get_shape
from models.vessels.synthesis.patterns import DrawnPattern, draw_layer, sample_log_uniform

Absorption = tuple[float, float, float]
"""The absorption of red, green and blue, relative to green."""

_MIN_GREEN_LEVEL = 55
"""Vessels are invisible under pigment darker than this."""


def sample_blood_absorption(rng: Generator) -> Absorption:
    """Sample red blood or, with probability 0.25, the purple of deep vessels."""
    if rng.random() < 0.25:
        return rng.uniform(0.35, 0.62), 1, rng.uniform(0.45, 0.75)
    return rng.uniform(0.05, 0.42), 1, rng.uniform(0.55, 0.95)


def sample_melanin_absorption(rng: Generator) -> Absorption:
    """Sample a brown pigment."""
    return rng.uniform(0.5, 0.85), 1, rng.uniform(1.15, 1.6)


def sample_ground_absorption(rng: Generator) -> Absorption:
    """Sample the ground colour of a lesion: red, pink, brown, violet or blue-grey."""
    colours = np.array([(0.05, 0.95), (0.15, 0.6), (0.55, 1.35), (0.55, 0.35), (1.15, 0.7)])
    red, blue = rng.choice(colours, p=(0.27, 0.27, 0.2, 0.19, 0.07)) + rng.normal(0, 0.1, 2)
    return red, 1, blue


def apply_absorption(skin: Floats, density: Floats, colour: Absorption) -> Floats:
    """Attenuate (rows, columns, 3) `skin` by the (rows, columns) optical `density`."""
    return np.asarray(skin * np.exp(density[..., None] * -np.array(colour, np.float32)))


def to_uint8(skin: Floats) -> Rgb:
    """Round and clip to the range 0 to 255."""
    return np.asarray(np.clip(skin + 0.5, 0, 255), np.uint8)


def compute_translucency(rgb: Rgb, field: Mask) -> Floats:
    """Return (rows, columns) values from 1 on light skin to 0 on dark pigment and the frame."""
    green = blur_image(np.where(field, rgb[..., 1], 0).astype(np.float32), 1.5)
    return np.clip((green - _MIN_GREEN_LEVEL) / 30 + 0.5, 0, 1).astype(np.float32)


def composite_vessels(
    rng: Generator, background: Rgb, density_range: tuple[float, float] = (0.08, 0.4)
) -> tuple[Rgb, Mask]:
    """Draw two random vessel patterns into `background`; return the image and their mask."""
    shape = get_shape(background)
    translucency = compute_translucency(background, find_lit_region(background))
    skin, mask = background.astype(np.float32), np.zeros(shape, bool)
    for pattern in rng.choice(list(DrawnPattern), 2, replace=False):
        layer = draw_layer(rng, DrawnPattern(pattern), shape)
        skin = apply_absorption(
            skin,
            layer.density * translucency * sample_log_uniform(rng, *density_range),
            sample_blood_absorption(rng),
        )
        mask |= layer.mask & (translucency > 0.5)
    return to_uint8(skin), mask
