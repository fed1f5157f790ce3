"""Photographs with lesion masks, for training and evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from models.dermoscopy.field_of_view import find_field_of_view
from models.dermoscopy.image_ops import Mask, Rgb, get_shape, resize_image, resize_mask
from models.errors import DermnodeError
from models.holdout import hash_to_unit_interval

_STORED_SIZE_PX = 1024
_VALIDATION_FRACTION = 0.15
_ASPECT_RATIO_TOLERANCE = 0.02
_LESION_MARGIN_FRACTION = 0.04
_MIN_SKIN_CROP_FRACTION = 0.2


@dataclass(frozen=True)
class LesionExample:
    """A photograph and its reference mask, which is empty for skin with no lesion."""

    rgb: Rgb
    """Of shape (rows, columns, 3)."""
    mask: Mask
    """Of shape (rows, columns)."""
    subject: str

    @classmethod
    def from_arrays(cls, rgb: Rgb, mask: Mask, subject: str) -> Self:
        """Reduce `rgb` to at most 1024 px and resize `mask` to match it.

        Raises DermnodeError if their aspect ratios differ.
        """
        rows, columns = get_shape(rgb)
        aspect_ratio = (mask.shape[0] / mask.shape[1]) / (rows / columns)
        if abs(aspect_ratio - 1) > _ASPECT_RATIO_TOLERANCE:
            raise DermnodeError(
                f"the mask is {mask.shape[1]}x{mask.shape[0]}, "
                f"which does not fit an image of {columns}x{rows}"
            )
        scale = min(_STORED_SIZE_PX / max(rows, columns), 1)
        shape = max(round(rows * scale), 1), max(round(columns * scale), 1)
        return cls(resize_image(rgb, shape), resize_mask(mask, shape), subject)


def split_validation(
    examples: Sequence[LesionExample],
) -> tuple[list[LesionExample], list[LesionExample]]:
    """Return the examples to fit and those to calibrate on: 15% of subjects, by a hash of each."""
    fitting: list[LesionExample] = []
    validation: list[LesionExample] = []
    for example in examples:
        # The prefix makes this split independent of the test split in `models.holdout`.
        is_validation = (
            hash_to_unit_interval(f"validation {example.subject}") < _VALIDATION_FRACTION
        )
        (validation if is_validation else fitting).append(example)
    return fitting, validation


def crop_lesion_free_skin(example: LesionExample) -> LesionExample | None:
    """Return the largest square of the field of view that is clear of the lesion.

    Returns None if its side is under a fifth of the photograph's long side.
    """
    long_side = max(example.mask.shape)
    distance = cv2.distanceTransform((~example.mask).astype(np.uint8), cv2.DIST_L2, 3)
    skin_mask = find_field_of_view(example.rgb).interior & (
        distance > _LESION_MARGIN_FRACTION * long_side
    )
    radii = cv2.distanceTransform(np.pad(skin_mask, 1).astype(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
    row, column = np.unravel_index(radii.argmax(), radii.shape)
    radius = int(radii[row, column]) - 1
    if 2 * radius < _MIN_SKIN_CROP_FRACTION * long_side:
        return None
    window = np.s_[row - radius : row + radius + 1, column - radius : column + radius + 1]
    return LesionExample(example.rgb[window].copy(), example.mask[window].copy(), example.subject)
