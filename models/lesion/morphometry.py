"""The size, border and symmetry of one connected lesion."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.color import deltaE_cie76, rgb2lab
from skimage.measure import centroid, find_contours
from skimage.transform import warp_polar

from models.dermoscopy.image_ops import (
    Floats,
    Mask,
    Rgb,
    Shape,
    blur_image,
    get_shape,
    resize_image,
)
from models.lesion.inference import find_bounding_box
from models.lesion.types import Diameter

type Coordinates = NDArray[np.float64]

_NORMALISED_SIZE_PX = 128
"""Every lesion is resampled to this long side, so that its ratios do not depend on the zoom."""
_CHORD_COUNT = 128
_ANGLE_COUNT = 72
_RADIUS_COUNT = 32
_COLOUR_BLUR_SIGMA_PX = 2
"""At the normalised size. Suppresses hairs and the pigment network."""


@dataclass(frozen=True)
class Morphometry:
    """Lengths and areas are in the original photograph's pixels."""

    area_px: float
    longest_diameter: Diameter
    perpendicular_diameter: Diameter
    """The longest chord at a right angle to the longest diameter."""
    border_irregularity: float
    """perimeter² / (4π area): 1 for a circle."""
    shape_asymmetry: float
    """1 - Jaccard index of the mask and its mirror image."""
    colour_asymmetry: float
    """The mean CIELAB distance between mirrored points of the lesion; black to white is 100."""


def measure_lesion(rgb: Rgb, mask: Mask, source_shape: Shape) -> Morphometry:
    """Measure the one region of `mask` (rows, columns) in `rgb` (rows, columns, 3).

    `source_shape` is the rows and columns of the original photograph. Each asymmetry is the mean
    over two perpendicular axes through the centroid, at the orientation that minimises it.
    """
    box = find_bounding_box(mask)
    box_shape = np.array(get_shape(mask[box]))
    rows, columns = np.ceil(box_shape * _NORMALISED_SIZE_PX / box_shape.max()).astype(int).tolist()
    coverage = resize_image(mask[box].astype(np.float32), (rows, columns)).clip(0, 1)
    # Smoothing removes the pixel grid's steps, which would lengthen the perimeter.
    sigma_px = max(float(_NORMALISED_SIZE_PX / box_shape.max()), 0.8)
    padding_px = round(4 * sigma_px)
    smooth_coverage = blur_image(np.pad(coverage, padding_px), sigma_px)
    level = smooth_coverage.max() / 2
    contour = max(find_contours(smooth_coverage, level), key=len)  # type: ignore[no-untyped-call]
    source_scale = np.divide(source_shape, mask.shape)
    in_box = (contour - padding_px + 0.5) * box_shape / (rows, columns)
    polygon = ((in_box + np.array([box[0].start, box[1].start])) * source_scale)[:, ::-1]
    polygon = polygon.clip(0, source_shape[::-1])

    longest = _find_longest_diameter(polygon)
    perimeter = np.linalg.norm(np.diff(polygon, axis=0), axis=1).sum()
    polygon_area = cv2.contourArea(polygon.astype(np.float32))
    shape_asymmetry, colour_asymmetry = _measure_asymmetry(
        resize_image(rgb[box], (rows, columns)), coverage
    )
    return Morphometry(
        area_px=float(np.count_nonzero(mask) * source_scale.prod()),
        longest_diameter=longest,
        perpendicular_diameter=_find_perpendicular_diameter(polygon, longest),
        border_irregularity=float(perimeter**2 / (4 * np.pi * polygon_area)),
        shape_asymmetry=shape_asymmetry,
        colour_asymmetry=colour_asymmetry,
    )


def _build_diameter(start: Coordinates, end: Coordinates) -> Diameter:
    return Diameter((float(start[0]), float(start[1])), (float(end[0]), float(end[1])))


def _find_longest_diameter(polygon: Coordinates) -> Diameter:
    hull = cv2.convexHull(polygon.astype(np.float32)).reshape(-1, 2).astype(np.float64)
    distances = np.linalg.norm(hull[:, None] - hull, axis=2)
    first, second = np.unravel_index(distances.argmax(), distances.shape)
    return _build_diameter(hull[first], hull[second])


def _find_perpendicular_diameter(polygon: Coordinates, longest: Diameter) -> Diameter:
    """`polygon` is closed: its last vertex repeats the first."""
    x, y = np.subtract(longest.end, longest.start) / longest.length_px
    basis = np.array([[x, y], [-y, x]])
    along, across = basis @ (polygon - longest.start).T
    positions = np.linspace(0, longest.length_px, _CHORD_COUNT + 1)[1:-1]
    chords, edges = np.nonzero(np.diff(along < positions[:, None], axis=1))
    fractions = (positions[chords] - along[edges]) / np.diff(along)[edges]
    crossings = across[edges] + fractions * np.diff(across)[edges]
    # Sorted along each line, crossings alternate between entering and leaving the lesion.
    order = np.lexsort((crossings, chords))
    ends = np.column_stack([positions[chords], crossings])[order].reshape(-1, 2, 2)
    start, end = ends[(ends[:, 1, 1] - ends[:, 0, 1]).argmax()] @ basis + longest.start
    return _build_diameter(start, end)


def _measure_asymmetry(rgb: Rgb, coverage: Floats) -> tuple[float, float]:
    """Return the asymmetry of shape and of colour. In polar form, a reflection is a reindexing."""
    centre = centroid(coverage)  # type: ignore[no-untyped-call]
    radius = np.linalg.norm(np.argwhere(coverage > 0) - centre, axis=1).max() + 1
    # Weighting by the coverage keeps the colour of the surrounding skin out of the blur.
    weighted = blur_image(np.dstack([rgb * coverage[..., None], coverage]), _COLOUR_BLUR_SIGMA_PX)
    colours = weighted[..., :3] / (255 * weighted[..., 3:] + 1e-6)
    polar = warp_polar(
        np.dstack([colours, coverage]),
        tuple(centre),
        radius=radius,
        output_shape=(_ANGLE_COUNT, _RADIUS_COUNT),
        channel_axis=2,
    )
    lab, inside = rgb2lab(polar[..., :3]), polar[..., 3]
    areas = inside * np.arange(_RADIUS_COUNT, dtype=np.float32)
    angles = np.arange(_ANGLE_COUNT)
    mirrored = (angles[:, None] - angles) % _ANGLE_COUNT  # by axis, then by angle
    overlap = np.minimum(areas, areas[mirrored])
    overlap_areas = overlap.sum((1, 2))
    shape_by_axis = 1 - overlap_areas / (2 * areas.sum() - overlap_areas)
    differences = deltaE_cie76(lab[None], lab[mirrored])  # type: ignore[no-untyped-call]
    colour_by_axis = (differences * overlap).sum((1, 2)) / overlap_areas.clip(min=1e-6)
    return _minimise_over_axis_pairs(shape_by_axis), _minimise_over_axis_pairs(colour_by_axis)


def _minimise_over_axis_pairs(values: Floats) -> float:
    """`values` cover axes from 0 to 180 degrees, so its halves are perpendicular to each other."""
    return max(float(values.reshape(2, -1).mean(0).min()), 0)
