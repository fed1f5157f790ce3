"""Locate the visible skin: exclude the dark frame, uniform borders and overexposed regions."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from models.dermoscopy.image_ops import (
    Mask,
    Rgb,
    Shape,
    dilate_mask,
    get_shape,
    label_components,
    resize_image,
    resize_mask,
)

_MAX_FRAME_BRIGHTNESS_RATIO = 0.3
"""Relative to the 90th percentile of brightness."""
_MARGIN_PX = 6
_OPENING_KERNEL = np.ones((11, 11), np.uint8)
_MIN_WHITE_LEVEL = 250
_MAX_BLACK_LEVEL = 30
_DOWNSAMPLING_FACTOR = 4
_MAX_NESTED_BORDERS = 4
_MIN_PERIMETER_FRACTION = 0.04
_COLOUR_TOLERANCE = 5
_MIN_CONSTANT_FRACTION = 0.8
"""Of the pixels within `_COLOUR_TOLERANCE` of a colour, those within 1 of it. Smooth skin spreads
over the whole tolerance, and a uniform fill does not."""
_MIN_SOLIDITY = 0.97


@dataclass(frozen=True)
class FieldOfView:
    """Boolean masks of the image's shape."""

    interior: Mask
    """The convex region inside the dark frame and any uniform border."""
    skin: Mask
    """`interior` without its overexposed or uniformly filled regions."""
    blank: Mask
    """Uniform borders, fills and overexposed regions. The dark frame is not included."""

    def resize_masks(self, shape: Shape) -> Self:
        """Return the same field of view with masks of `shape`."""
        return type(self)(*(resize_mask(m, shape) for m in (self.interior, self.skin, self.blank)))

    def blacken_border(self, rgb: Rgb) -> Rgb:
        """Return `rgb` with uniform borders set to black, like the frames seen in training."""
        border = self.blank & ~self.interior
        return rgb * ~border[..., None] if border.any() else rgb


def find_field_of_view(rgb: Rgb) -> FieldOfView:
    """Return the field of view of an image of shape (rows, columns, 3) at the working size."""
    brightness = _compute_brightness(rgb)
    hull = _find_lit_hull(brightness, np.ones(brightness.shape, bool))
    blank = np.zeros_like(hull)
    for _ in range(_MAX_NESTED_BORDERS):
        uniform = _find_uniform_region(rgb, hull, blank)
        if uniform is None:
            break
        blank |= uniform
        content = hull & ~blank
        content_hull = _compute_convex_hull(content)
        if np.count_nonzero(content & content_hull) >= _MIN_SOLIDITY * content_hull.sum():
            hull = _find_lit_hull(brightness, content_hull)
    is_white = cv2.inRange(rgb, np.full(3, _MIN_WHITE_LEVEL), np.full(3, 255))
    blank |= cv2.morphologyEx(is_white, cv2.MORPH_OPEN, _OPENING_KERNEL) > 0
    interior = ~dilate_mask(~hull, _MARGIN_PX)
    skin = interior & ~dilate_mask(blank, _MARGIN_PX) if blank.any() else interior
    return FieldOfView(interior, skin, blank)


def find_visible_skin(rgb: Rgb) -> Mask:
    """Return the mask of the skin that can be assessed."""
    return find_field_of_view(rgb).skin


def find_lit_region(rgb: Rgb) -> Mask:
    """Return the mask of everything inside the dark frame, including blank regions."""
    hull = _find_lit_hull(_compute_brightness(rgb), np.ones(get_shape(rgb), bool))
    return ~dilate_mask(~hull, _MARGIN_PX)


def _compute_brightness(rgb: Rgb) -> Rgb:
    red, green, blue = cv2.split(rgb)
    return np.asarray(cv2.medianBlur(cv2.max(cv2.max(red, green), blue), 5), np.uint8)


def _find_lit_hull(brightness: Rgb, region: Mask) -> Mask:
    """Return the convex hull of the lit part of `region`.

    The hull keeps a black lesion or a hair inside the field, even where it touches the frame.
    """
    counts = cv2.calcHist([brightness], [0], region.view(np.uint8), [256], [0, 256]).cumsum()
    lit_level = np.searchsorted(counts, 0.9 * counts[-1])
    return _compute_convex_hull(region & (brightness > _MAX_FRAME_BRIGHTNESS_RATIO * lit_level))


def _compute_convex_hull(mask: Mask) -> Mask:
    """Return the hull of the large components, ignoring thin scan edges and printed text."""
    opened = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _OPENING_KERNEL)
    contours, _ = cv2.findContours(opened, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = np.zeros(mask.shape, np.uint8)
    if contours:
        areas = [cv2.contourArea(contour) for contour in contours]
        large = [c for c, area in zip(contours, areas, strict=True) if area >= 0.1 * max(areas)]
        cv2.fillConvexPoly(hull, cv2.convexHull(np.concatenate(large)), 1)
    return hull > 0


def _find_uniform_region(rgb: Rgb, hull: Mask, excluded: Mask) -> Mask | None:
    """Return a region of one colour along the perimeter of `hull`, outside `excluded`."""
    shape = get_shape(rgb)
    coarse_shape = (-(-shape[0] // _DOWNSAMPLING_FACTOR), -(-shape[1] // _DOWNSAMPLING_FACTOR))
    coarse = resize_image(rgb, coarse_shape)
    sampled = np.s_[::_DOWNSAMPLING_FACTOR, ::_DOWNSAMPLING_FACTOR]
    outside = dilate_mask(~hull[sampled], 1)
    perimeter = dilate_mask(np.pad(outside, 1, constant_values=True), 1)[1:-1, 1:-1] & ~outside
    colours, counts = np.unique(
        coarse[perimeter & ~excluded[sampled]].astype(np.int32), axis=0, return_counts=True
    )
    # Black is left to `_find_lit_hull`: a lesion can be uniformly black.
    is_frequent = counts > _MIN_PERIMETER_FRACTION * perimeter.sum()
    for colour in colours[is_frequent & (colours.max(axis=1) > _MAX_BLACK_LEVEL)]:
        similar = _match_colour(coarse, colour, _COLOUR_TOLERANCE) & ~outside
        # Without averaging, which would remove the sensor noise that tells skin from a fill.
        constant = _match_colour(rgb[sampled], colour, 1)
        labels = label_components(similar)
        region = np.isin(labels, labels[perimeter & similar & constant])
        has_content = (~outside & ~region & (coarse.max(axis=2) > _MAX_BLACK_LEVEL)).mean() > 0.05
        if has_content and constant[region].sum() > _MIN_CONSTANT_FRACTION * region.sum():
            vicinity = dilate_mask(region, 3).repeat(_DOWNSAMPLING_FACTOR, 0)
            vicinity = vicinity.repeat(_DOWNSAMPLING_FACTOR, 1)[: shape[0], : shape[1]]
            return vicinity & _match_colour(cv2.blur(rgb, (3, 3)), colour, _COLOUR_TOLERANCE)
    return None


def _match_colour(rgb: cv2.typing.MatLike, colour: cv2.typing.MatLike, tolerance: int) -> Mask:
    return cv2.inRange(rgb, colour - tolerance, colour + tolerance) > 0
