"""Detection and inpainting of hair and air bubbles, at the working size."""

import cv2
import numpy as np

from models.dermoscopy.image_ops import Mask, Rgb, dilate_mask, make_disc_kernel

_MAX_RADIUS_PX = 6
"""Structures with a larger radius are treated as skin."""
_MIN_HAIR_CONTRAST = 0.12
_MIN_HAIR_LENGTH_PX = 35
_MAX_HAIR_FILL_RATIO = 0.2
"""Area over squared bounding-box diagonal. Pigment networks and globules exceed it."""
_MIN_HIGHLIGHT_CONTRAST = 22


def find_hair(rgb: Rgb) -> Mask:
    """Return the mask of long thin lines that are dark in red, which blood barely absorbs."""
    red = cv2.GaussianBlur(rgb[..., 0], (3, 3), 0)
    closed = cv2.morphologyEx(red, cv2.MORPH_CLOSE, make_disc_kernel(_MAX_RADIUS_PX))
    dark = (closed - red) > np.maximum(_MIN_HAIR_CONTRAST * closed, 10)
    _, labels, stats, _ = cv2.connectedComponentsWithStats(dark.astype(np.uint8))
    lengths = np.hypot(stats[:, cv2.CC_STAT_WIDTH], stats[:, cv2.CC_STAT_HEIGHT])
    is_hair = (lengths > _MIN_HAIR_LENGTH_PX) & (
        stats[:, cv2.CC_STAT_AREA] < _MAX_HAIR_FILL_RATIO * lengths**2
    )
    is_hair[0] = False
    return dilate_mask(is_hair[labels], 2)


def find_bubbles(rgb: Rgb) -> Mask:
    """Return the mask of bubble rims and highlights: small and bright in all three channels."""
    highlights = cv2.morphologyEx(rgb, cv2.MORPH_TOPHAT, make_disc_kernel(_MAX_RADIUS_PX // 2))
    return dilate_mask(highlights.min(axis=2) > _MIN_HIGHLIGHT_CONTRAST, 2)


def inpaint_region(rgb: Rgb, mask: Mask) -> Rgb:
    """Return `rgb` with the pixels of `mask` interpolated by Telea's method."""
    return np.asarray(cv2.inpaint(rgb, mask.astype(np.uint8), 3, cv2.INPAINT_TELEA), np.uint8)
