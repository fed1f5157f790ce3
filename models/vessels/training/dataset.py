"""Photographs with annotated vessels, for training and evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from models.dermoscopy.image_ops import Mask, Rgb, get_shape, resize_image, resize_mask
from models.dermoscopy.preparation import get_working_shape
from models.errors import DermnodeError
from models.holdout import Split


@dataclass(frozen=True)
class AnnotatedPhotograph:
    """A photograph and its vessel mask. Raises DermnodeError if their shapes disagree."""

    rgb: Rgb
    """May have been downsampled during decoding, and so be smaller than `mask`."""
    mask: Mask
    subject: str
    region: Mask | None = None
    """The region in which `mask` is complete. None means the whole image."""
    split: Split | None = None

    def __post_init__(self) -> None:
        rows, columns = get_shape(self.rgb)
        for name, mask in (("mask", self.mask), ("region", self.region)):
            if mask is not None and not _is_upscaled_shape(mask, rows, columns):
                raise DermnodeError(
                    f"the {name} is {mask.shape[1]}x{mask.shape[0]}, "
                    f"which does not fit an image of {columns}x{rows}"
                )

    @property
    def annotated_region(self) -> Mask:
        """`region` at the shape of `mask`; all True if `region` is None."""
        if self.region is None:
            return np.ones_like(self.mask)
        return resize_mask(self.region, get_shape(self.mask))

    def downsample(self) -> Self:
        """Limit `rgb` to the working size and the masks to twice that, to save memory."""
        rows, columns = get_working_shape(get_shape(self.mask))
        rgb = resize_image(self.rgb, (rows, columns)) if len(self.rgb) > rows else self.rgb
        shape = min(get_shape(self.mask), (2 * rows, 2 * columns))
        region = None if self.region is None else resize_mask(self.region, shape)
        return type(self)(rgb, resize_mask(self.mask, shape), self.subject, region, self.split)


def get_window_slices(
    centre: np.ndarray, side_px: int, shape: Sequence[int]
) -> tuple[slice, slice]:
    """Return a square around the (row, column) `centre`, shifted to lie inside `shape`."""
    top, left = (
        max(min(int(coordinate) - side_px // 2, length - side_px), 0)
        for coordinate, length in zip(centre, shape, strict=True)
    )
    return slice(top, top + side_px), slice(left, left + side_px)


def _is_upscaled_shape(mask: Mask, rows: int, columns: int) -> bool:
    scale = max(rows, columns) / max(mask.shape)
    error_px = max(abs(mask.shape[0] * scale - rows), abs(mask.shape[1] * scale - columns))
    return bool(scale <= 1 and error_px <= 1)
