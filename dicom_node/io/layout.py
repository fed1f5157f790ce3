"""Detection of uncompressed pixels whose layout is not the one that the header describes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from models.errors import InputDeclinedError

_MIN_SIDE_PX = 32
_SAMPLE_COUNT = 4096
_CONTROL_OFFSET_PX = 8
_MAX_DIFFERENCE_RATIO = 0.8


def check_dimensions(samples: NDArray[Any]) -> None:
    """Raise InputDeclinedError if Rows and Columns are swapped, which shears the image.

    In memory, a pixel resembles the one that is a true row length later. With swapped values
    that offset is Rows: it fits better than Columns, and better than the offsets beside it.
    """
    row_count, column_count = samples.shape[:2]
    if row_count == column_count or min(row_count, column_count) < _MIN_SIDE_PX:
        return
    pixels = samples.reshape(row_count * column_count, -1)
    end = len(pixels) - max(row_count, column_count) - _CONTROL_OFFSET_PX
    indices = np.random.default_rng(0).integers(end, size=_SAMPLE_COUNT)
    origins = pixels[indices].astype(np.int32)

    def measure_difference(offset: int) -> float:
        return float(np.abs(pixels[indices + offset] - origins).mean())

    threshold = measure_difference(row_count) / _MAX_DIFFERENCE_RATIO
    alternatives = (column_count, row_count - _CONTROL_OFFSET_PX, row_count + _CONTROL_OFFSET_PX)
    if all(measure_difference(offset) > threshold for offset in alternatives):
        raise InputDeclinedError(
            f"The header's Rows ({row_count}) and Columns ({column_count}) are swapped: "
            f"the pixels form an image {row_count} wide, and viewers show it scrambled."
        )
