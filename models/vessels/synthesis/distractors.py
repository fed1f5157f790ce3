"""Drawn structures that are not vessels: hair, pigment, blood, crust, ink and others."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.spatial import KDTree

from models.dermoscopy.image_ops import Floats, Shape, blur_image
from models.vessels.synthesis.compositing import Absorption, sample_melanin_absorption
from models.vessels.synthesis.patterns import (
    DrawnPattern,
    Stroke,
    draw_layer,
    generate_noise,
    rasterise_strokes,
    sample_log_uniform,
    sample_positions,
    sample_random_walk,
)
from models.vessels.synthesis.vessel_tiles import TILE_SHAPE


@dataclass(frozen=True)
class Distractor:
    """The shape, colour and range of peak optical density of one structure."""

    draw_density: Callable[[Generator, Shape], Floats]
    """Returns (rows, columns) relative density, negative where brighter than the skin."""
    sample_absorption: Callable[[Generator], Absorption]
    density_range: tuple[float, float]
    is_opaque: bool = False
    """Whether it hides vessels even at a low density."""


def draw_distractor_tile(index: int) -> NDArray[np.float16]:
    """Return the density of `DISTRACTORS[index % len(DISTRACTORS)]`, of shape (1, *TILE_SHAPE)."""
    distractor = DISTRACTORS[index % len(DISTRACTORS)]
    density = distractor.draw_density(np.random.default_rng([1, index]), TILE_SHAPE)
    return density[None].astype(np.float16)


def draw_hairs(rng: Generator, shape: Shape, spacing_px: float = 130) -> Floats:
    """Return the (rows, columns) density of hairs about `spacing_px` apart."""
    strokes = []
    for start in sample_positions(rng, shape, spacing_px):
        steps = np.arange(int(rng.uniform(20, 300)))
        headings = rng.uniform(0, 2 * np.pi) + rng.normal(0, 0.008) * steps
        points = start + 2 * np.cumsum(np.stack([np.cos(headings), np.sin(headings)], 1), axis=0)
        width_px = sample_log_uniform(rng, 1, 6)
        strokes.append(Stroke(points, np.linspace(width_px, 0.6 * width_px, len(steps))))
    return blur_image(rasterise_strokes(strokes, shape), sample_log_uniform(rng, 0.5, 2.5))


def draw_pigment_network(rng: Generator, shape: Shape) -> Floats:
    """Return the (rows, columns) density of a patchy reticular pattern."""
    mesh = np.exp(-np.square(generate_noise(rng, shape, rng.uniform(5, 12)) * 2.5))
    patchy: Floats = mesh * np.clip(generate_noise(rng, shape, 90) + 0.5, 0, 1)
    return blur_image(patchy, 0.9)


def _draw_pigment(rng: Generator, shape: Shape) -> Floats:
    """Reuse vessel shapes, so that only colour distinguishes the two."""
    pattern = (DrawnPattern.DOTTED, DrawnPattern.POLYMORPHOUS, DrawnPattern.LINEAR)[rng.integers(3)]
    return draw_layer(rng, pattern, shape).density


def _draw_ink(rng: Generator, shape: Shape) -> Floats:
    strokes = []
    for start in sample_positions(rng, shape, 170):
        points = sample_random_walk(
            rng, start, rng.uniform(0, 2 * np.pi), rng.uniform(20, 250), 0.2
        )
        strokes.append(Stroke(points, np.full(len(points), sample_log_uniform(rng, 6, 70))))
    # Ink collects in skin furrows, which are straight and have up to three orientations.
    furrows, angles = [], rng.uniform(0, np.pi, 3)
    for start in sample_positions(rng, shape, rng.uniform(8, 20)):
        angle = rng.choice(angles) + rng.normal(0, 0.15)
        end = start + rng.uniform(15, 90) * np.array([np.cos(angle), np.sin(angle)])
        furrows.append(Stroke(np.stack([start, end]), np.full(2, rng.uniform(1, 3.5))))
    smear = rng.uniform(0, 0.7) * blur_image(rasterise_strokes(strokes, shape), 2)
    furrow_ink = rasterise_strokes(furrows, shape) * np.sqrt(
        blur_image(rasterise_strokes(strokes, shape), 9)
    )
    grainy: Floats = (smear + furrow_ink) * np.exp(0.35 * generate_noise(rng, shape, 3))
    return blur_image(grainy, rng.uniform(0.6, 1.2))


def _draw_bubbles(rng: Generator, shape: Shape) -> Floats:
    angles = np.linspace(0, 2 * np.pi, 40)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    bright, dark = [], []
    for centre in sample_positions(rng, shape, 60):
        radius_px, width_px = sample_log_uniform(rng, 2, 35), rng.uniform(1, 3)
        bright.append(Stroke(centre + radius_px * circle, np.full(40, width_px)))
        dark.append(Stroke(centre + (radius_px + width_px) * circle, np.full(40, width_px)))
    rims = rng.uniform(0.2, 1) * rasterise_strokes(dark, shape) - rasterise_strokes(bright, shape)
    return blur_image(rims.astype(np.float32), rng.uniform(0.6, 1.3))


def _draw_ruler(rng: Generator, shape: Shape) -> Floats:
    strokes = []
    for start in sample_positions(rng, shape, 220):
        angle, pitch_px, width_px = rng.uniform(0, np.pi), rng.uniform(6, 40), rng.uniform(1, 4)
        along = np.array([np.cos(angle), np.sin(angle)])
        across = np.array([-along[1], along[0]]) * rng.uniform(8, 40)
        for tick in range(int(250 / pitch_px)):
            tick_start = start + tick * pitch_px * along
            strokes.append(
                Stroke(np.stack([tick_start, tick_start + across]), np.full(2, width_px))
            )
    return blur_image(rasterise_strokes(strokes, shape), rng.uniform(0.5, 1.5))


def _draw_erythema(rng: Generator, shape: Shape) -> Floats:
    return blur_image(
        np.clip(generate_noise(rng, shape, sample_log_uniform(rng, 28, 110)), 0, 2), 4
    )


def _draw_mottling(rng: Generator, shape: Shape) -> Floats:
    return blur_image(np.clip(generate_noise(rng, shape, sample_log_uniform(rng, 12, 30)), 0, 2), 3)


def _draw_blotches(rng: Generator, shape: Shape) -> Floats:
    """Return 0 or 1: irregular regions with ragged edges."""
    scale_px = sample_log_uniform(rng, 22, 90)
    field = generate_noise(rng, shape, scale_px) + 0.4 * generate_noise(rng, shape, scale_px / 3)
    field += rng.uniform(0.05, 0.25) * generate_noise(rng, shape, 4)
    field += 0.6 * generate_noise(rng, shape, 150)
    return np.asarray(field > np.quantile(field, rng.uniform(0.78, 0.96)), np.float32)


def _draw_blood(rng: Generator, shape: Shape) -> Floats:
    """Draw blotches with sharp edges and with specks around them."""
    blotches = _draw_blotches(rng, shape)
    specks = generate_noise(rng, shape, rng.uniform(3, 7)) + 4 * blur_image(blotches, 14) > 2.7
    texture = 0.3 * generate_noise(rng, shape, 25) + 0.15 * generate_noise(rng, shape, 5)
    density = np.maximum(blotches, 0.7 * specks * (blur_image(blotches, 14) > 0.03)) * np.exp(
        texture
    )
    return blur_image(density.astype(np.float32), rng.uniform(0.7, 2.2))


def _draw_crust(rng: Generator, shape: Shape) -> Floats:
    fissures = np.exp(-np.square(3 * generate_noise(rng, shape, rng.uniform(10, 25))))
    texture = np.exp(0.35 * generate_noise(rng, shape, 14) + 0.2 * generate_noise(rng, shape, 4))
    density = blur_image(_draw_blotches(rng, shape), 2) * (
        texture + rng.uniform(-0.5, 1) * fissures
    )
    return blur_image(density.astype(np.float32), rng.uniform(0.6, 1.4))


def _draw_lacunae(rng: Generator, shape: Shape) -> Floats:
    """Draw the rounded clods of an angioma, separated by pale septa."""
    radius_px = sample_log_uniform(rng, 10, 40)
    centres = sample_positions(rng, shape, rng.uniform(1.3, 2.4) * radius_px)
    pixels = np.moveaxis(np.indices(shape, np.float32)[::-1], 0, -1)
    for axis in range(2):
        pixels[..., axis] += 0.2 * radius_px * generate_noise(rng, shape, 1.5 * radius_px)
    distances, indices = KDTree(centres).query(pixels, 2)
    nearest, nearest_px, second_px = indices[..., 0], distances[..., 0], distances[..., 1]
    radii_px = radius_px * rng.uniform(0.7, 1.3, len(centres))
    is_inside = (nearest_px < radii_px[nearest]) & (second_px - nearest_px > 0.25 * radius_px)
    density: Floats = (is_inside * rng.uniform(0.5, 1.2, len(centres))[nearest]).astype(np.float32)
    return blur_image(density, rng.uniform(0.1, 0.25) * radius_px)


def _draw_white_scale(rng: Generator, shape: Shape) -> Floats:
    texture = np.exp(0.4 * generate_noise(rng, shape, rng.uniform(4, 12)))
    return -blur_image(_draw_blotches(rng, shape) * texture, rng.uniform(0.7, 2.5))


def _draw_white_lines(rng: Generator, shape: Shape) -> Floats:
    """Draw a pale network, whose pink holes resemble dotted vessels."""
    lines = np.exp(-np.square(2.5 * generate_noise(rng, shape, rng.uniform(12, 35))))
    patchy: Floats = lines * np.clip(generate_noise(rng, shape, 90) + 0.5, 0, 1)
    return -blur_image(patchy, rng.uniform(1, 2.5))


def _sample_clot_absorption(rng: Generator) -> Absorption:
    return rng.uniform(0.15, 0.8), 1, rng.uniform(0.7, 1.05)


def _sample_crust_absorption(rng: Generator) -> Absorption:
    return rng.uniform(0.15, 0.6), 1, rng.uniform(1.05, 1.9)


def _sample_lacuna_absorption(rng: Generator) -> Absorption:
    return rng.uniform(0.1, 0.9), 1, rng.uniform(0.5, 0.9)


def _sample_pallor_absorption(rng: Generator) -> Absorption:
    return rng.uniform(0.35, 0.9), 1, rng.uniform(0.8, 1.1)


def _sample_hair_absorption(rng: Generator) -> Absorption:
    """Sample from black to red hair, which some cameras render like blood."""
    redness = rng.random()
    return 1 - 0.55 * redness, 1, 1 + redness * rng.uniform(-0.05, 0.6)


def _sample_auburn_absorption(rng: Generator) -> Absorption:
    return rng.uniform(0.25, 0.7), 1, rng.uniform(0.9, 1.25)


def _sample_violet_absorption(rng: Generator) -> Absorption:
    return rng.uniform(0.55, 1.1), 1, rng.uniform(0.05, 0.45)


def _sample_grey_absorption(rng: Generator) -> Absorption:
    return rng.uniform(0.7, 1.1), 1, rng.uniform(0.85, 1.2)


def _sample_erythema_absorption(rng: Generator) -> Absorption:
    return rng.uniform(0.05, 0.4), 1, rng.uniform(0.6, 0.95)


DISTRACTORS = (
    Distractor(draw_hairs, _sample_hair_absorption, (0.1, 1.6)),
    Distractor(draw_hairs, _sample_hair_absorption, (0.06, 0.4)),
    Distractor(_draw_pigment, sample_melanin_absorption, (0.08, 0.7)),
    Distractor(_draw_pigment, _sample_grey_absorption, (0.08, 0.6)),
    Distractor(draw_pigment_network, sample_melanin_absorption, (0.1, 0.6)),
    Distractor(_draw_ink, _sample_violet_absorption, (0.15, 1.0)),
    Distractor(_draw_bubbles, _sample_grey_absorption, (0.1, 0.5)),
    Distractor(_draw_ruler, _sample_grey_absorption, (0.3, 1.8)),
    Distractor(_draw_erythema, _sample_erythema_absorption, (0.06, 0.35)),
    Distractor(_draw_mottling, _sample_erythema_absorption, (0.02, 0.08)),
    Distractor(draw_hairs, _sample_auburn_absorption, (0.05, 0.45)),
    Distractor(_draw_blood, _sample_clot_absorption, (0.45, 2.2), is_opaque=True),
    Distractor(_draw_blood, _sample_clot_absorption, (0.3, 1.2), is_opaque=True),
    Distractor(_draw_crust, _sample_crust_absorption, (0.25, 1.4), is_opaque=True),
    Distractor(_draw_lacunae, _sample_lacuna_absorption, (0.2, 1.3), is_opaque=True),
    Distractor(_draw_white_scale, _sample_pallor_absorption, (0.08, 0.35)),
    Distractor(_draw_white_lines, _sample_pallor_absorption, (0.06, 0.25)),
)
