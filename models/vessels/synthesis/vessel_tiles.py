"""Training tiles of drawn vessels with shape labels, in pixels of the working size.

They extend `patterns`, which also defines the fixed test set, with finer, bolder and more
irregular vessels.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from models.dermoscopy.image_ops import Shape, blur_image
from models.vessels.shapes import VesselShape
from models.vessels.synthesis.patterns import (
    CALIBRES_PX,
    STROKE_GENERATORS,
    DrawnPattern,
    Points,
    Stroke,
    generate_noise,
    integrate_headings,
    rasterise_strokes,
    render_layer,
    sample_log_uniform,
    sample_positions,
    sample_random_walk,
)
from models.vessels.thinning import thin_mask

TILE_SHAPE = (384, 384)
_MIXED_PROBABILITY = 0.15
_MIN_WIDTH_PX = 1.3


@dataclass(frozen=True)
class _Morphology:
    shape: VesselShape
    generate_strokes: Callable[[Generator, Shape, float], Iterator[Stroke]]
    calibres_px: tuple[float, float]
    probability: float


def draw_vessel_tile(seed: tuple[int, int]) -> NDArray[np.float16]:
    """Return four planes of `TILE_SHAPE`: density, mask, centre line and `VesselShape.label`.

    The label is that of the nearest vessels, also outside the mask.
    """
    rng = np.random.default_rng(seed)
    count = 3 if rng.random() < _MIXED_PROBABILITY else 1
    probabilities = [morphology.probability for morphology in _MORPHOLOGIES]
    coverage = np.zeros((len(VesselShape), *TILE_SHAPE), np.float32)
    calibres_px = []
    for index in rng.choice(len(_MORPHOLOGIES), count, replace=False, p=probabilities):
        morphology = _MORPHOLOGIES[index]
        low, high = morphology.calibres_px
        calibres_px.append(sample_log_uniform(rng, low, high if count == 1 else min(high, 6)))
        strokes = list(morphology.generate_strokes(rng, TILE_SHAPE, calibres_px[-1]))
        if count > 1 and morphology.shape is not VesselShape.BRANCHING:
            strokes = [stroke for stroke in strokes if rng.random() < 0.4]
        coverage[morphology.shape.label - 1] += rasterise_strokes(strokes, TILE_SHAPE)
    # The blur follows the calibre for deep vessels; superficial ones are sharp at any calibre.
    blur_calibre_px = float(np.mean(calibres_px)) * (1 if rng.random() < 0.6 else 0.35)
    layer = render_layer(rng, coverage.sum(axis=0).clip(0, 1), blur_calibre_px)
    labels = np.argmax([blur_image(plane, 3) for plane in coverage], axis=0) + 1
    centre_line = thin_mask(np.pad(layer.mask, 1))[1:-1, 1:-1]
    return np.array([layer.density, layer.mask, centre_line, labels], np.float16)


def _build_stroke(rng: Generator, points: Points, first_px: float, last_px: float) -> Stroke:
    variation = generate_noise(rng, (3, len(points) + 2), rng.uniform(4, 14))[1, : len(points)]
    widths_px = np.linspace(first_px, last_px, len(points)) * np.exp(0.2 * variation)
    return Stroke(points, np.maximum(widths_px, _MIN_WIDTH_PX))


def _generate_stem(
    rng: Generator, start: Points, heading: float, width_px: float, bend: float, depth: int
) -> Iterator[Stroke]:
    """Yield a tapering stem and, to `depth` levels, the side branches along it."""
    length_px = rng.uniform(12, 30) * width_px**0.7 * (1 + 0.6 * depth)
    points = sample_random_walk(rng, start, heading, length_px, bend)
    stem = _build_stroke(rng, points, width_px, 0.45 * width_px)
    yield stem
    for _ in range(rng.integers(2, 5) if depth else 0):
        index = int(rng.uniform(0.15, 0.9) * (len(points) - 1))
        dx, dy = points[index + 1] - points[index]
        branch_heading = np.arctan2(dy, dx) + rng.choice([-1, 1]) * rng.uniform(0.5, 1.4)
        branch_px = max(stem.widths_px[index] * rng.uniform(0.5, 0.9), 1.6)
        branch_depth = int(rng.integers(depth))
        yield from _generate_stem(rng, points[index], branch_heading, branch_px, bend, branch_depth)


def _generate_side_branched(rng: Generator, shape: Shape, calibre_px: float) -> Iterator[Stroke]:
    bend = rng.uniform(0.15, 0.7)
    for start in sample_positions(rng, shape, rng.uniform(35, 70) * calibre_px**0.55):
        width_px, depth = calibre_px * rng.uniform(0.6, 1.1), int(rng.integers(1, 4))
        yield from _generate_stem(rng, start, rng.uniform(0, 2 * np.pi), width_px, bend, depth)


def _generate_serpentine(rng: Generator, shape: Shape, calibre_px: float) -> Iterator[Stroke]:
    bend, mean_length_px = rng.uniform(0.15, 1.2), sample_log_uniform(rng, 9, 45) * calibre_px**0.5
    for start in sample_positions(rng, shape, rng.uniform(0.7, 2) * mean_length_px + 10):
        length_px = mean_length_px * sample_log_uniform(rng, 0.55, 2)
        points = sample_random_walk(rng, start, rng.uniform(0, 2 * np.pi), length_px, bend)
        yield _build_stroke(rng, points, *calibre_px * rng.uniform(0.55, 1.25, 2))


def _generate_narrow_loops(rng: Generator, shape: Shape, calibre_px: float) -> Iterator[Stroke]:
    heading, spread = rng.uniform(0, 2 * np.pi), rng.uniform(0.15, 1)
    for start in sample_positions(rng, shape, rng.uniform(8, 20) * calibre_px):
        first_leg, second_leg = (rng.uniform(2, 9) * calibre_px * rng.uniform(0.6, 1, 2)).astype(
            int
        )
        turn = np.linspace(0, np.pi, int(rng.uniform(1.8, 3.5) * calibre_px) + 1)
        headings = np.concatenate([np.zeros(first_leg), turn, np.full(second_leg, np.pi)])
        # Both legs bend in the same way, so that they stay parallel.
        curvature = rng.normal(0, 0.04) * np.abs(
            np.arange(len(headings)) - first_leg - len(turn) / 2
        )
        headings += heading + rng.normal(0, spread) + curvature + rng.normal(0, 0.12, len(headings))
        yield _build_stroke(rng, integrate_headings(start, headings), calibre_px, 0.75 * calibre_px)


def _generate_coils(rng: Generator, shape: Shape, calibre_px: float) -> Iterator[Stroke]:
    for start in sample_positions(rng, shape, rng.uniform(2.2, 5) * calibre_px):
        points = start + rng.normal(0, 0.22 * calibre_px, (int(rng.integers(3, 8)), 2))
        yield Stroke(points, np.full(len(points), calibre_px * rng.uniform(0.3, 0.55)))


def _adapt_pattern(pattern: DrawnPattern, shape: VesselShape, probability: float) -> _Morphology:
    return _Morphology(shape, STROKE_GENERATORS[pattern], CALIBRES_PX[pattern], probability)


_MORPHOLOGIES = (
    _adapt_pattern(DrawnPattern.ARBORIZING, VesselShape.BRANCHING, 0.14),
    _adapt_pattern(DrawnPattern.LINEAR, VesselShape.LINEAR, 0.13),
    _adapt_pattern(DrawnPattern.COMMA, VesselShape.LINEAR, 0.07),
    _adapt_pattern(DrawnPattern.HAIRPIN, VesselShape.LOOPED, 0.07),
    _adapt_pattern(DrawnPattern.DOTTED, VesselShape.DOTTED, 0.14),
    _Morphology(VesselShape.BRANCHING, _generate_side_branched, (2.2, 18), 0.18),
    _Morphology(VesselShape.LINEAR, _generate_serpentine, (1.5, 8), 0.16),
    _Morphology(VesselShape.LOOPED, _generate_narrow_loops, (2, 5), 0.05),
    _Morphology(VesselShape.DOTTED, _generate_coils, (5, 11), 0.06),
)
