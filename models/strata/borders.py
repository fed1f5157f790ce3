"""Removal of a black or white border, such as a shutter, padding or a transparent region.

The model would read a border as a texture of the skin, and report wrong depths.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from models.errors import InputDeclinedError
from models.findings import Note
from models.strata.quality import Image

_MIN_BORDER_FRACTION = 0.005
_MARGIN_KERNEL = np.ones((7, 7), np.uint8)
"""Covers the pixels that resampling has blended with the border."""


def crop_border(images: Sequence[Image], min_side_px: int) -> tuple[list[Image], tuple[Note, ...]]:
    """Crop sections of one size to a rectangle without border, and return a note if cropped.

    Raises InputDeclinedError if a side of that rectangle is under `min_side_px`.
    """
    is_border = _find_border(images)
    border_fraction = float(is_border.mean())
    # Sections with no signal at all are declined as blank or saturated.
    if not _MIN_BORDER_FRACTION < border_fraction < 1:
        return list(images), ()
    description = f"A black or white border covers {border_fraction:.0%} of every section"
    is_excluded = cv2.dilate(is_border.view(np.uint8), _MARGIN_KERNEL) > 0
    top, left, (bottom, right) = 0, 0, is_excluded.shape
    while (window := is_excluded[top:bottom, left:right]).any():
        edges = (window[0], window[-1], window[:, 0], window[:, -1])
        index = int(np.argmax([edge.mean() for edge in edges]))
        top, bottom = top + (index == 0), bottom - (index == 1)
        left, right = left + (index == 2), right - (index == 3)
    if min(bottom - top, right - left) < min_side_px:
        raise InputDeclinedError(
            f"{border_fraction:.0%} of every section is black or saturated, from a border or "
            "from the exposure, which leaves too small a field."
        )
    cropped = [np.ascontiguousarray(image[top:bottom, left:right]) for image in images]
    return cropped, (
        Note("border_cropped", f"{description}. Only a rectangle inside it is analysed."),
    )


def _find_border(images: Sequence[Image]) -> NDArray[np.bool_]:
    """Pixels that are black or white in every section, and connected to the image's edge."""
    is_extreme = np.ones(images[0].shape, np.bool_)
    for image in images:
        is_extreme &= (image <= 1) | (image >= 254)
        if not is_extreme.any():
            return is_extreme
    padded = np.pad(is_extreme, 1, constant_values=True).view(np.uint8)
    _, components = cv2.connectedComponents(padded, connectivity=4)
    return np.asarray(components[1:-1, 1:-1] == components[0, 0])
