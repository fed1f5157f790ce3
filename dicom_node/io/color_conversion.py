"""Converts decoded samples to the models' inputs: a grey section or an RGB photograph."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from models.errors import InputDeclinedError
from models.images import WORKING_SIZE_PX, Section

_MAX_TINT = 0.04
"""The largest mean spread of the channels in a grey image, as a fraction of the maximum value."""
_FROM_YBR = np.array([[1, 0, 1.402], [1, -0.344136, -0.714136], [1, 1.772, 0]])


def convert_ybr_to_rgb(samples: NDArray[Any], max_value: int) -> NDArray[Any]:
    """Convert YBR_FULL samples of shape (rows, columns, 3) (PS3.3 C.7.6.3.1.2)."""
    offset = -_FROM_YBR[:, 1:].sum(axis=1, keepdims=True) * ((max_value + 1) // 2)
    rgb = cv2.transform(samples, np.hstack([_FROM_YBR, offset]))
    return np.minimum(rgb, max_value, out=rgb)


def convert_to_section(samples: NDArray[Any], max_value: int) -> Section:
    """Return (rows, columns) from grey or RGB samples. Raises InputDeclinedError for colour."""
    if samples.ndim == 2:
        return samples
    stride = max(len(samples) // 64, 1)
    if np.ptp(samples[::stride, ::stride], axis=2).mean() > _MAX_TINT * max_value:
        raise InputDeclinedError(
            "The image is in colour, and a reflectance confocal section is grey."
        )
    grey: NDArray[Any] = cv2.cvtColor(samples, cv2.COLOR_RGB2GRAY)
    return grey


def compute_reduction_factor(rows: int, columns: int) -> int:
    """Return the largest JPEG reduction (1, 2, 4 or 8) that keeps the models' working size."""
    return next((n for n in (8, 4, 2) if max(rows, columns) >= n * WORKING_SIZE_PX), 1)


def convert_to_photograph(
    samples: NDArray[Any], max_value: int, source_shape: tuple[int, int], factor: int
) -> NDArray[np.uint8]:
    """Return 8-bit RGB reduced by `factor`, in the shape that a JPEG decoder would give."""
    rows, columns = (-(-side // factor) for side in source_shape)
    if samples.shape[:2] != (rows, columns):
        samples = cv2.resize(samples, (columns, rows), interpolation=cv2.INTER_AREA)
    if samples.dtype != np.uint8 or max_value != 255:
        samples = cv2.convertScaleAbs(samples, alpha=255 / max_value)
    if samples.ndim == 2:
        samples = cv2.cvtColor(samples, cv2.COLOR_GRAY2RGB)
    return samples
