"""From two probability maps to a mask, its status and its confidence."""

import cv2
import numpy as np

from models.dermoscopy.image_ops import Floats, Mask, dilate_mask
from models.lesion.types import LesionStatus, Outline

_THRESHOLD = 0.5
_CERTAIN_THRESHOLD = 0.8
"""A pixel above this in both views is certainly lesion. A region without one is discarded."""
_POSSIBLE_THRESHOLD = 0.2
_MIN_AREA_FRACTION = 0.0005
"""Of the field of view."""
_SECOND_LESION_AREA_RATIO = 0.15
"""A region smaller than this fraction of the largest is discarded."""
_EDGE_DISTANCE_PX = 2


def build_outline(views: tuple[Floats, Floats], field_mask: Mask, min_confidence: float) -> Outline:
    """Threshold the mean of `views`, fill holes, discard weak or small regions and assign a status.

    `views` are lesion probabilities of the shape of `field_mask`.
    """
    above_threshold = (views[0] + views[1] > 2 * _THRESHOLD).astype(np.uint8)
    certain_mask = np.minimum(*views) > _CERTAIN_THRESHOLD
    regions, _ = cv2.findContours(above_threshold, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    contours = [each for each in regions if certain_mask[_fill_contours([each], field_mask)].any()]
    areas = [cv2.contourArea(contour) for contour in contours]
    min_area = max(
        _MIN_AREA_FRACTION * np.count_nonzero(field_mask),
        _SECOND_LESION_AREA_RATIO * max(areas, default=0),
    )
    lesions = [contour for contour, area in zip(contours, areas, strict=True) if area >= min_area]
    if not lesions:
        return Outline(np.zeros_like(field_mask), LesionStatus.NONE, 0)
    mask = _fill_contours(lesions, field_mask)
    possible_area = np.count_nonzero(np.maximum(*views) > _POSSIBLE_THRESHOLD)
    confidence = float(np.count_nonzero(certain_mask) / possible_area)
    if len(lesions) > 1:
        status = LesionStatus.SEVERAL
    elif confidence < min_confidence:
        status = LesionStatus.UNSURE
    elif _touches_field_edge(mask, field_mask):
        status = LesionStatus.CUT_OFF
    else:
        status = LesionStatus.OUTLINED
    return Outline(mask, status, confidence)


def _fill_contours(contours: list[cv2.typing.MatLike], field_mask: Mask) -> Mask:
    return cv2.drawContours(np.zeros(field_mask.shape, np.uint8), contours, -1, 1, cv2.FILLED) > 0


def _touches_field_edge(mask: Mask, field_mask: Mask) -> bool:
    outside = np.pad(~field_mask, 1, constant_values=True)
    return bool((dilate_mask(outside, _EDGE_DISTANCE_PX)[1:-1, 1:-1] & mask).any())
