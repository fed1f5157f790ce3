"""Network input: optical density in opponent colours, relative to its local mean."""

import cv2
import numpy as np

from models.dermoscopy.image_ops import (
    Floats,
    Rgb,
    blur_image,
    get_shape,
    resize_bilinear,
    resize_image,
)

LOG_OFFSET = 12
"""Added to 8-bit values, to limit the amplification of noise in dark regions."""
LOG_REFERENCE = 180
_LOG_LOOKUP_TABLE = np.log((np.arange(256, dtype=np.float32) + LOG_OFFSET) / LOG_REFERENCE)
OPPONENT_MATRIX = np.array([[0.3, 0.59, 0.11], [0.5, -1, 0.5], [0.5, 0, -0.5]], np.float32)
"""Rows: luminance; magenta minus green (haemoglobin); red minus blue (melanin)."""
DETAIL_GAIN = (12, 50, 35)
DETAIL_BLUR_PX = (0.5, 1.0, 1.0)
"""Chroma is blurred more than luminance, because JPEG subsamples it."""
LOCAL_MEAN_GAIN = (2, 6, 4)
LOCAL_MEAN_BLUR_PX = 12
_DOWNSAMPLING_FACTOR = 4


def compute_log_colour(rgb: Rgb) -> Floats:
    """Return the natural logarithm of each 8-bit value, as float32 of the same shape."""
    return np.asarray(cv2.LUT(rgb, _LOG_LOOKUP_TABLE), np.float32)


def compute_local_mean(image: Floats) -> Floats:
    """Return a Gaussian-weighted local mean of `image`, computed on a downsampled grid."""
    rows, columns = get_shape(image)
    coarse = resize_image(
        image, (max(rows // _DOWNSAMPLING_FACTOR, 1), max(columns // _DOWNSAMPLING_FACTOR, 1))
    )
    return resize_bilinear(
        blur_image(coarse, LOCAL_MEAN_BLUR_PX / _DOWNSAMPLING_FACTOR), (rows, columns)
    )


def get_channel_count(normalise: bool) -> int:
    """Return the number of channels that `compute_features` returns."""
    return 6 if normalise else 3


def compute_features(rgb: Rgb, normalise: bool) -> Floats:
    """Convert (rows, columns, 3) RGB to features of shape (channels, rows, columns).

    With `normalise`, three illumination-invariant detail channels are followed by three local
    means. Without it, the channels are red, green and blue, scaled to [-2, 2).
    """
    if not normalise:
        return np.ascontiguousarray(rgb.transpose(2, 0, 1), np.float32) / np.float32(64) - 2
    channels = np.empty((6, *get_shape(rgb)), np.float32)
    for index, opponent in enumerate(
        cv2.split(cv2.transform(compute_log_colour(rgb), OPPONENT_MATRIX))
    ):
        plane = np.asarray(opponent, np.float32)
        mean = compute_local_mean(plane)
        detail = (blur_image(plane, DETAIL_BLUR_PX[index]) - mean) * DETAIL_GAIN[index]
        # Compress the range, so that black hair does not dominate adjacent faint vessels.
        np.divide(detail, np.sqrt(1 + 0.5 * np.abs(detail)), out=channels[index])
        np.multiply(mean, LOCAL_MEAN_GAIN[index], out=channels[3 + index])
    return channels
