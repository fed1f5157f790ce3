"""Decline images whose size, exposure, colour or focus would make a result meaningless.

Each threshold lies outside the range of the training photographs.
"""

import numpy as np

from models.dermoscopy.features import compute_log_colour
from models.dermoscopy.field_of_view import FieldOfView
from models.dermoscopy.image_ops import (
    Floats,
    Mask,
    Rgb,
    Shape,
    blur_image,
    dilate_mask,
    resize_image,
    resize_mask,
)
from models.dermoscopy.skin_check import check_skin
from models.errors import InputDeclinedError

MIN_SIDE_PX = 200
_MAX_ASPECT_RATIO = 4
_MIN_SKIN_FRACTION = 0.1
_MIN_CONTRAST = 0.012
_MIN_BRIGHTNESS_P90 = 50
_MIN_CHROMA_STD = 0.008
_MAX_SATURATED_FRACTION = 0.67
_MIN_FINE_DETAIL = 0.0085
_MIN_FINE_TO_COARSE_RATIO = 0.18


def check_size(shape: Shape) -> None:
    """Raise InputDeclinedError if the source `shape`, in pixels, is too small or too elongated."""
    size = f"{shape[1]}x{shape[0]} pixels"
    if min(shape) < MIN_SIDE_PX:
        raise InputDeclinedError(f"The image is too small to show vessels: {size}.")
    if max(shape) > _MAX_ASPECT_RATIO * min(shape):
        raise InputDeclinedError(f"The image is a strip, not a dermoscopy photograph: {size}.")


def check_image_quality(rgb: Rgb, field_of_view: FieldOfView, research: bool = False) -> None:
    """Raise InputDeclinedError if `rgb`, at the working size, cannot be analysed.

    `research` skips the check that the image shows skin.
    """
    # Overexposed skin is included: without it, a textured lesion alone would fail `check_skin`.
    skin = field_of_view.interior
    saturated_px = np.count_nonzero(skin & (rgb[..., 1] >= 250))
    if saturated_px > _MAX_SATURATED_FRACTION * np.count_nonzero(skin):
        raise InputDeclinedError("The image is overexposed or blank: most of it is white.")
    shape = (skin.shape[0] // 4, skin.shape[1] // 4)
    thumbnail, thumbnail_skin = resize_image(rgb, shape), resize_mask(skin, shape)
    eroded_skin = ~dilate_mask(~thumbnail_skin, 4)
    _check_exposure_and_focus(rgb, skin, thumbnail, thumbnail_skin, eroded_skin)
    if not research:
        check_skin(thumbnail, thumbnail_skin, eroded_skin)


def _check_exposure_and_focus(
    rgb: Rgb, skin: Mask, thumbnail: Rgb, thumbnail_skin: Mask, eroded_skin: Mask
) -> None:
    if eroded_skin.mean() < _MIN_SKIN_FRACTION:
        raise InputDeclinedError("The image is blank, or nearly all black.")
    pixels, colour = thumbnail[thumbnail_skin], compute_log_colour(thumbnail)[thumbnail_skin]
    if colour.std(axis=0).max() < _MIN_CONTRAST:
        raise InputDeclinedError("The image is blank.")
    if np.percentile(pixels.max(axis=1), 90) < _MIN_BRIGHTNESS_P90:
        raise InputDeclinedError("The image is too dark to show vessels.")
    if np.diff(colour, axis=1).std(axis=0).max() < _MIN_CHROMA_STD:
        raise InputDeclinedError(
            "The image is grey or of a single tint, and vessels are told by colour."
        )

    fine = _compute_peak_detail(compute_log_colour(np.ascontiguousarray(rgb[..., 1])), skin)
    # Use eroded_skin: the frame's edge is strong coarse detail that is independent of focus.
    coarse = _compute_peak_detail(
        compute_log_colour(np.ascontiguousarray(thumbnail[..., 1])), eroded_skin
    )
    if fine < _MIN_FINE_DETAIL or fine < _MIN_FINE_TO_COARSE_RATIO * coarse:
        raise InputDeclinedError("The image is too blurred to show vessels.")


def _compute_peak_detail(density: Floats, mask: Mask) -> float:
    """Return the 99.5th percentile of the difference of Gaussians at 1 and 2 px."""
    detail = np.abs(blur_image(density, 1) - blur_image(density, 2))
    return float(np.percentile(detail[mask][::3], 99.5))
