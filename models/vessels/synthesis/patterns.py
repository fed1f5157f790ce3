"""Random vessel shapes, in pixels of the working size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from models.dermoscopy.image_ops import Floats, Mask, Shape, blur_image, get_shape, resize_image

Points = NDArray[np.float64]

_STEP_PX = 1.5
_SUPERSAMPLING = 4
"""Strokes are rasterised at this multiple of the resolution, then averaged."""
_MIN_WIDTH_PX = 2.0


class DrawnPattern(StrEnum):
    """The dermoscopic vessel morphologies that can be drawn."""

    ARBORIZING = "arborizing"
    LINEAR = "linear"
    COMMA = "comma"
    HAIRPIN = "hairpin"
    DOTTED = "dotted"
    POLYMORPHOUS = "polymorphous"


@dataclass(frozen=True)
class Stroke:
    """A polyline with a width at each point."""

    points: Points
    """Shape (count, 2): x and y along the centre line."""
    widths_px: Points


@dataclass(frozen=True)
class Layer:
    """Vessels at one depth in the skin, with one blur and colour."""

    density: Floats
    """Relative optical density, about 1 on centre lines."""
    mask: Mask


def draw_layer(rng: Generator, pattern: DrawnPattern, shape: Shape) -> Layer:
    """Draw vessels of `pattern`, with one random calibre, over an image of `shape`."""
    calibre_px = sample_log_uniform(rng, *CALIBRES_PX[pattern])
    coverage = rasterise_strokes(list(STROKE_GENERATORS[pattern](rng, shape, calibre_px)), shape)
    return render_layer(rng, coverage, calibre_px)


def render_layer(rng: Generator, coverage: Floats, calibre_px: float) -> Layer:
    """Apply the scattering of skin to `coverage`: irregular, blurred edges and varying contrast."""
    shape = get_shape(coverage)
    warped = _warp_randomly(rng, coverage, rng.uniform(0.1, 0.5) + 0.04 * calibre_px)
    sigma_px = rng.uniform(0.6 + 0.06 * calibre_px, 1.1 + 0.3 * calibre_px)
    blurred = blur_image(warped, sigma_px)
    kernel_px = 2 * round(sigma_px + 1) + 1
    ridge = np.asarray(cv2.dilate(blurred, np.ones((kernel_px, kernel_px), np.uint8)), np.float32)
    mask = (blurred > 0.55 * ridge) & (blurred > 0.2)
    variation = 0.22 * generate_noise(rng, shape, 30) + rng.uniform(0.05, 0.22) * generate_noise(
        rng, shape, 6
    )
    halo = rng.uniform(0, 0.6) * blur_image(blurred, 2 + calibre_px)
    peak = float(np.percentile(blurred[mask], 75)) if mask.any() else 1
    return Layer(((blurred + halo) * np.exp(variation) / peak).astype(np.float32), mask)


def sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    """Sample a value between `low` and `high` whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def generate_noise(rng: Generator, shape: Shape, scale_px: float) -> Floats:
    """Return smooth noise with correlation length `scale_px` and standard deviation near 1."""
    coarse = (int(shape[0] / scale_px) + 2, int(shape[1] / scale_px) + 2)
    return resize_image(rng.standard_normal(coarse, np.float32), shape)


def sample_random_walk(
    rng: Generator, start: Points, heading: float, length_px: float, bend: float
) -> Points:
    """Return (count, 2) points whose heading drifts, and oscillates by `bend` radians."""
    count = max(int(length_px / _STEP_PX), 2)
    winding = generate_noise(rng, (3, count + 2), rng.uniform(3, 9))[1, :count]
    return integrate_headings(
        start, heading + bend * (winding + np.cumsum(rng.normal(0, 0.12, count)))
    )


def rasterise_strokes(strokes: list[Stroke], shape: Shape) -> Floats:
    """Return the fraction of each pixel that `strokes` cover."""
    canvas = np.zeros((shape[0] * _SUPERSAMPLING, shape[1] * _SUPERSAMPLING), np.uint8)
    for stroke in strokes:
        points = np.rint(stroke.points * _SUPERSAMPLING).astype(int).tolist()
        widths = np.rint(stroke.widths_px * _SUPERSAMPLING).astype(int).tolist()
        for start, end, width in zip(points, points[1:], widths, strict=False):
            cv2.line(canvas, start, end, 255, max(width, 1))
    return resize_image(canvas, shape).astype(np.float32) / np.float32(255)


def sample_positions(rng: Generator, shape: Shape, spacing_px: float) -> Points:
    """Return one or more clustered (x, y) positions, about `spacing_px` apart."""
    count = int(1.5 * shape[0] * shape[1] / spacing_px**2) + 1
    positions = rng.uniform(0, 1, (count, 2)) * shape[::-1]
    local_density = generate_noise(rng, shape, 110)[
        positions[:, 1].astype(int), positions[:, 0].astype(int)
    ]
    return np.asarray(positions[local_density >= np.quantile(local_density, 0.6)])


def integrate_headings(start: Points, headings: Points) -> Points:
    """Return the (count, 2) points of a path with one step for each heading, in radians."""
    steps = _STEP_PX * np.stack([np.cos(headings), np.sin(headings)], axis=1)
    return np.asarray(start + np.cumsum(steps, axis=0) - steps[0])


def _build_stroke(rng: Generator, points: Points, first_px: float, last_px: float) -> Stroke:
    count = len(points)
    width_variation = np.exp(0.15 * generate_noise(rng, (3, count + 2), 5)[1, :count])
    return Stroke(
        points, np.maximum(np.linspace(first_px, last_px, count) * width_variation, _MIN_WIDTH_PX)
    )


def _warp_randomly(rng: Generator, image: Floats, amount_px: float) -> Floats:
    rows, columns = np.indices(image.shape, np.float32)
    dx, dy = (np.float32(amount_px) * generate_noise(rng, image.shape, 4) for _ in range(2))
    return np.asarray(cv2.remap(image, columns + dx, rows + dy, cv2.INTER_LINEAR), np.float32)


def _generate_tree(
    rng: Generator, start: Points, heading: float, width_px: float
) -> Iterator[Stroke]:
    length_px = rng.uniform(10, 34) * width_px**0.8
    points = sample_random_walk(rng, start, heading, length_px, rng.uniform(0.2, 0.6))
    yield _build_stroke(rng, points, width_px, 0.85 * width_px)
    if width_px > 2.3:
        side = rng.choice([-1, 1])
        for turn, width_ratio in ((rng.uniform(0, 0.5), 0.8), (-rng.uniform(0.5, 1.4), 0.55)):
            yield from _generate_tree(
                rng, points[-1], heading + side * turn, width_px * width_ratio
            )


def _generate_arborizing(rng: Generator, shape: Shape, calibre_px: float) -> Iterator[Stroke]:
    for start in sample_positions(rng, shape, rng.uniform(28, 50) * calibre_px):
        yield from _generate_tree(rng, start, rng.uniform(0, 2 * np.pi), calibre_px)


def _generate_linear(rng: Generator, shape: Shape, calibre_px: float) -> Iterator[Stroke]:
    bend = rng.uniform(0.2, 0.9)
    for start in sample_positions(rng, shape, rng.uniform(22, 55) * calibre_px**0.6):
        length_px = sample_log_uniform(rng, 5, 35) * calibre_px**0.8
        points = sample_random_walk(rng, start, rng.uniform(0, 2 * np.pi), length_px, bend)
        yield _build_stroke(rng, points, *calibre_px * rng.uniform(0.6, 1.2, 2))


def _generate_comma(rng: Generator, shape: Shape, calibre_px: float) -> Iterator[Stroke]:
    for start in sample_positions(rng, shape, rng.uniform(8, 20) * calibre_px):
        count = int(rng.uniform(2.5, 6) * calibre_px / _STEP_PX)
        curve = np.linspace(0, rng.choice([-1, 1]) * rng.uniform(0.7, 2.8), count)
        points = integrate_headings(start, rng.uniform(0, 2 * np.pi) + curve)
        yield _build_stroke(rng, points, 1.15 * calibre_px, 0.6 * calibre_px)


def _generate_hairpin(rng: Generator, shape: Shape, calibre_px: float) -> Iterator[Stroke]:
    heading = rng.uniform(0, 2 * np.pi)
    for start in sample_positions(rng, shape, rng.uniform(12, 26) * calibre_px):
        leg = int(rng.uniform(6, 26) / _STEP_PX)
        turn = np.linspace(0, np.pi, int(rng.uniform(2.5, 5) * calibre_px / _STEP_PX))
        headings = np.concatenate([np.zeros(leg), turn, np.full(leg, np.pi)])
        headings += heading + rng.normal(0, 0.5) + np.cumsum(rng.normal(0, 0.06, len(headings)))
        yield _build_stroke(rng, integrate_headings(start, headings), calibre_px, 0.8 * calibre_px)


def _generate_dotted(rng: Generator, shape: Shape, calibre_px: float) -> Iterator[Stroke]:
    for start in sample_positions(rng, shape, rng.uniform(3.5, 10) * calibre_px):
        points = start + rng.normal(0, 0.18 * calibre_px, (3, 2))
        yield Stroke(points, np.full(3, calibre_px * rng.uniform(0.7, 1.15)))


def _generate_polymorphous(rng: Generator, shape: Shape, calibre_px: float) -> Iterator[Stroke]:
    for strokes, scale in (
        (_generate_linear, 1),
        (_generate_comma, 1.2),
        (_generate_hairpin, 0.8),
        (_generate_dotted, 1.4),
    ):
        yield from (s for s in strokes(rng, shape, scale * calibre_px) if rng.random() < 0.35)


STROKE_GENERATORS: dict[DrawnPattern, Callable[[Generator, Shape, float], Iterator[Stroke]]] = {
    DrawnPattern.ARBORIZING: _generate_arborizing,
    DrawnPattern.LINEAR: _generate_linear,
    DrawnPattern.COMMA: _generate_comma,
    DrawnPattern.HAIRPIN: _generate_hairpin,
    DrawnPattern.DOTTED: _generate_dotted,
    DrawnPattern.POLYMORPHOUS: _generate_polymorphous,
}
CALIBRES_PX = {
    DrawnPattern.ARBORIZING: (3, 14),
    DrawnPattern.LINEAR: (2, 11),
    DrawnPattern.COMMA: (2.5, 8),
    DrawnPattern.HAIRPIN: (2, 4),
    DrawnPattern.DOTTED: (3, 8),
    DrawnPattern.POLYMORPHOUS: (2.5, 5.5),
}
