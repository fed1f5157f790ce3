"""Out-of-distribution check: decline images that are not dermoscopy of skin.

Each threshold lies outside the range of the training photographs.
"""

import cv2
import numpy as np

from models.dermoscopy.features import compute_log_colour
from models.dermoscopy.image_ops import Floats, Mask, Rgb, blur_image
from models.errors import InputDeclinedError

_MAX_NON_SKIN_HUE_FRACTION = 0.3
_MAX_REDNESS_P25 = 0.7
_MIN_REDNESS_P50 = 0.1
_MAX_SHADING_RATIO = 0.83
_MAX_EDGE_DENSITY_P50 = 0.05
_MAX_EDGE_DENSITY_P25 = 0.018
_MAX_GRADIENT_P97 = 0.22


def check_skin(thumbnail: Rgb, skin: Mask, eroded_skin: Mask) -> None:
    """Raise InputDeclinedError unless the colours and edges are those of skin.

    `thumbnail` is the image at a quarter of the working size, `skin` is its visible skin, and
    `eroded_skin` is `skin` without the pixels near the frame.
    """
    if _has_non_skin_colours(thumbnail, skin, eroded_skin):
        raise InputDeclinedError(
            "The image does not look like skin: its colours are not those of skin."
        )
    if (
        _has_dense_edges(thumbnail, skin)
        or _compute_gradient_p97(thumbnail, eroded_skin) > _MAX_GRADIENT_P97
    ):
        raise InputDeclinedError(
            "The image does not look like skin under a dermatoscope: it is all edges."
        )


def _has_non_skin_colours(thumbnail: Rgb, skin: Mask, eroded_skin: Mask) -> bool:
    """Test hue and redness. Grey or blue images pass if their detail is absorption."""
    hue, saturation, _ = cv2.cvtColor(thumbnail, cv2.COLOR_RGB2HSV)[skin].T
    green = (hue > 27) & (hue < 95) & (saturation > 50)
    yellow = (hue > 20) & (hue <= 27) & (saturation > 140)
    deep_blue = (hue >= 95) & (hue < 135) & (saturation > 140)
    colour = compute_log_colour(thumbnail)
    redness_p25, redness_p50 = np.percentile((colour[..., 0] - colour[..., 1])[skin], (25, 50))
    return bool(
        np.mean(green | yellow | deep_blue) > _MAX_NON_SKIN_HUE_FRACTION
        or redness_p25 > _MAX_REDNESS_P25
        or (
            redness_p50 < _MIN_REDNESS_P50
            and _compute_shading_ratio(colour, eroded_skin) > _MAX_SHADING_RATIO
        )
    )


def _compute_shading_ratio(colour: Floats, eroded_skin: Mask) -> float:
    """Return the regression slope of red detail on green detail.

    It is near 1 for shadows and near 0.5 for melanin and blood. Pixels are weighted by inverse
    energy, so that hair does not dominate.
    """
    detail = (blur_image(colour, 1) - blur_image(colour, 2))[eroded_skin]
    weighted = detail[:, 1] / (1e-5 + np.square(detail).mean(axis=1))
    return float(weighted @ detail[:, 0] / (weighted @ detail[:, 1] + 1e-9))


def _has_dense_edges(thumbnail: Rgb, skin: Mask) -> bool:
    """Test the edge density of the red channel after a closing has removed the hair."""
    hairless = cv2.morphologyEx(thumbnail[..., 0], cv2.MORPH_CLOSE, np.ones((4, 4), np.uint8))
    density = compute_log_colour(np.asarray(hairless, np.uint8))
    edges: Floats = np.abs(blur_image(density, 1) - blur_image(density, 4))
    density_p25, density_p50 = np.percentile(blur_image(edges, 6)[skin], (25, 50))
    # A textured lesion can fill a circular field, so _MAX_EDGE_DENSITY_P25 does not apply to one.
    is_framed = skin.mean() < 0.97
    return bool(
        density_p50 > _MAX_EDGE_DENSITY_P50
        or (density_p25 > _MAX_EDGE_DENSITY_P25 and not is_framed)
    )


def _compute_gradient_p97(thumbnail: Rgb, eroded_skin: Mask) -> float:
    """Return the 97th percentile of the log-red gradient magnitude, per pixel."""
    density = compute_log_colour(np.asarray(cv2.medianBlur(thumbnail[..., 0], 5), np.uint8))
    gradients = np.hypot(cv2.Sobel(density, -1, 1, 0), cv2.Sobel(density, -1, 0, 1)) / 8
    return float(np.percentile(gradients[eroded_skin], 97))
