"""From a photograph to lesion probabilities, with any runtime that evaluates the network."""

from collections.abc import Callable

import cv2
import numpy as np
from scipy.special import expit

from models.dermoscopy.image_ops import Floats, Mask, Rgb, get_shape, resize_bilinear

INPUT_SIZE_PX = 224
"""The side of the network's square input. The aspect ratio is not preserved."""
INPUT_NAME = "images"

_WINDOW_TO_LESION_RATIO = 2.0
_MIN_WINDOW_FRACTION = 0.35

type RunNetwork = Callable[[Floats], Floats]
"""Maps RGB in [0, 1] of shape (1, 3, 224, 224) to logits of shape (1, 1, rows, columns)."""
type Window = tuple[slice, slice]


def find_bounding_box(mask: Mask) -> Window:
    """Return the rows and columns that hold all of `mask`; empty slices for an empty mask."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return slice(top, top + height), slice(left, left + width)


def predict_views(run_network: RunNetwork, rgb: Rgb, field_mask: Mask) -> tuple[Floats, Floats]:
    """Return two maps of lesion probability, each of the shape of `field_mask` and 0 outside it.

    The first is predicted from the whole field of view. The second is predicted from a mirrored
    window around the lesion that the first found, so it depends little on the framing; outside
    that window it equals the first.
    """
    field_box = find_bounding_box(field_mask)
    whole = np.zeros(field_mask.shape, np.float32)
    whole[field_box] = _predict_probability(run_network, rgb[field_box], transpose=False)
    whole *= field_mask
    lesion_mask = whole > 0.5
    window = _find_window(lesion_mask, field_box) if lesion_mask.any() else field_box
    zoomed = whole.copy()
    zoomed[window] = _predict_probability(run_network, rgb[window], transpose=True)
    zoomed *= field_mask
    return whole, zoomed


def _find_window(lesion_mask: Mask, field_box: Window) -> Window:
    """Return a window around the lesion, inside `field_box` and of the same aspect ratio."""
    axes = list(zip(find_bounding_box(lesion_mask), field_box, strict=True))
    extent = max(
        (lesion.stop - lesion.start) / (field.stop - field.start) for lesion, field in axes
    )
    fraction = min(max(_WINDOW_TO_LESION_RATIO * extent, _MIN_WINDOW_FRACTION), 1)
    ranges = []
    for lesion, field in axes:
        length = max(round(fraction * (field.stop - field.start)), 1)
        start = (lesion.start + lesion.stop - length) // 2
        start = min(max(start, field.start), field.stop - length)
        ranges.append(slice(start, start + length))
    return ranges[0], ranges[1]


def _predict_probability(run_network: RunNetwork, rgb: Rgb, transpose: bool) -> Floats:
    resized = cv2.resize(rgb, (INPUT_SIZE_PX, INPUT_SIZE_PX), interpolation=cv2.INTER_AREA)
    channels = resized.transpose((2, 1, 0) if transpose else (2, 0, 1))
    logits = run_network(np.ascontiguousarray(channels[None], np.float32) / np.float32(255))[0, 0]
    probability: Floats = np.ascontiguousarray(expit(logits.T if transpose else logits))
    return resize_bilinear(probability, get_shape(rgb))
