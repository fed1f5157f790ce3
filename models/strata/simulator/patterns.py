"""Random two-dimensional patterns, from which simulated skin is built."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Plane = NDArray[np.floating[Any]]
"""Always float32, but NumPy's type annotations lose the precision in arithmetic."""

GRID_UM = 2.0
"""Tissue is laid out on this grid. Speckle is finer, and is added by the microscope."""


def blur_plane(plane: Plane, sigma_um: float) -> Plane:
    """Apply a Gaussian blur to a plane on the tissue grid."""
    return np.asarray(cv2.GaussianBlur(plane, (0, 0), sigma_um / GRID_UM), np.float32)


def apply_ramp(values: Plane, width: float) -> Plane:
    """Map `values` to a linear ramp from 0 to 1 that is `width` wide and 0.5 at zero."""
    return np.clip(values * np.float32(1 / width) + np.float32(0.5), 0, 1)


class PatternGenerator:
    """Draws square planes of one size."""

    def __init__(self, side_px: int, rng: np.random.Generator) -> None:
        self.side_px = side_px
        self.side_um = side_px * GRID_UM
        self._rng = rng

    def sample_count(self, per_mm2: float) -> int:
        """Sample a Poisson count for the plane's area at a density of `per_mm2`."""
        return int(self._rng.poisson(per_mm2 * (self.side_um / 1000) ** 2))

    def draw_noise(self, scale_um: float) -> Plane:
        """Return smooth noise of about unit variance."""
        knots = int(self.side_um / scale_um) + 2
        coarse = self._rng.standard_normal((knots, knots), np.float32)
        size = (self.side_px, self.side_px)
        return np.asarray(cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC), np.float32)

    def draw_cells(self, size_um: float, jitter: float) -> tuple[Plane, Plane]:
        """Return a honeycomb's wall strength, and a standard normal value for each cell."""
        fine_px = 2 * self.side_px
        _, labels = self._find_nearest_seeds(
            fine_px, self._build_lattice(fine_px, 2 * size_um / GRID_UM, jitter)
        )
        walls = np.zeros((fine_px, fine_px), np.float32)
        walls[1:, 1:] = (labels[1:, 1:] != labels[:-1, 1:]) | (labels[1:, 1:] != labels[1:, :-1])
        size = (self.side_px, self.side_px)
        walls = np.asarray(cv2.resize(walls, size, interpolation=cv2.INTER_AREA), np.float32)
        intensities = self._rng.standard_normal(labels.max() + 1, np.float32)
        return walls, intensities.take(labels[::2, ::2])

    def draw_points(self, per_mm2: float) -> tuple[Plane, Plane]:
        """Return the distance in µm to the nearest lattice point, and its uniform random value."""
        pitch = 1000 / np.sqrt(0.87 * per_mm2) / GRID_UM
        distance, labels = self._find_nearest_seeds(
            self.side_px, self._build_lattice(self.side_px, pitch, 0.2)
        )
        return distance * GRID_UM, self._rng.random(labels.max() + 1, np.float32).take(labels)

    def draw_discs(self, per_mm2: float, radius_um: float) -> Plane:
        """Return blurred discs of value 1 at random positions."""
        plane = np.zeros((self.side_px, self.side_px), np.float32)
        for x, y in self._rng.integers(self.side_px, size=(self.sample_count(per_mm2), 2)):
            cv2.circle(plane, (int(x), int(y)), round(radius_um / GRID_UM), 1.0, cv2.FILLED)
        return blur_plane(plane, 4)

    def draw_strokes(
        self, count: int, length_um: float, width_um: float, bend: float, spread: float = np.pi
    ) -> Plane:
        """Return curved lines whose directions are within `spread` radians of a common one."""
        rng, segment_count = self._rng, 8
        headings = rng.uniform(0, np.pi) + rng.uniform(-spread, spread, (count, 1))
        headings = headings + rng.normal(0, bend, (count, segment_count)).cumsum(axis=1)
        steps = np.stack([np.cos(headings), np.sin(headings)], axis=-1) * length_um / segment_count
        paths = steps.cumsum(axis=1) / GRID_UM
        paths += rng.uniform(0, self.side_px, (count, 1, 2)) - paths[:, None, segment_count // 2]
        plane = np.zeros((self.side_px, self.side_px), np.uint8)
        thickness = max(1, round(width_um / GRID_UM))
        cv2.polylines(plane, list(paths.astype(np.int32)), False, 255, thickness, cv2.LINE_AA)
        return plane.astype(np.float32) / 255

    def _build_lattice(self, side: int, pitch: float, jitter: float) -> NDArray[np.int64]:
        """Return the rows and columns of a jittered hexagonal lattice, of shape (2, points)."""
        rows, columns = np.mgrid[: int(side / pitch / 0.87) + 2, : int(side / pitch) + 2]
        lattice = np.stack([rows * 0.87, columns + rows % 2 / 2]).reshape(2, -1)
        lattice += self._rng.normal(0, jitter, lattice.shape) - self._rng.random((2, 1))
        seeds = np.floor(lattice * pitch).astype(np.int64)
        return np.asarray(seeds[:, ((seeds >= 0) & (seeds < side)).all(axis=0)])

    @staticmethod
    def _find_nearest_seeds(side: int, seeds: NDArray[np.int64]) -> tuple[Plane, NDArray[np.int32]]:
        plane = np.ones((side, side), np.uint8)
        plane[seeds[0], seeds[1]] = 0
        distance, labels = cv2.distanceTransformWithLabels(
            plane, cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
        )
        return np.asarray(distance, np.float32), np.asarray(labels, np.int32)
