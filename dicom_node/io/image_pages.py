"""One image in a non-DICOM file, and the steps from its decoded samples to what a viewer shows."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from dicom_node.io import color_conversion, color_profiles, limits
from models.images import Section

JPEG_METHOD = "ISO_10918_1"
_MAX_FOOTER_ROWS = 100
_TRANSPOSED_ORIENTATIONS = (5, 6, 7, 8)
_FLIP_CODES = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}
"""The cv2.flip code for each EXIF orientation, applied after any transposition."""


@dataclass(frozen=True, kw_only=True)
class ImagePage(ABC):
    """One image in a file. Only a TIFF file has several."""

    path: Path
    stored_shape: tuple[int, int]
    max_value: int
    orientation: int
    """As in EXIF: 1 to 8. Any other value counts as 1."""
    lossy_method: str | None
    """The value for Lossy Image Compression Method; None if the compression is lossless."""
    icc_profile: bytes | None = field(repr=False)

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns after the EXIF orientation is applied."""
        rows, columns = self.stored_shape
        return (columns, rows) if self.orientation in _TRANSPOSED_ORIENTATIONS else (rows, columns)

    @property
    def is_upright(self) -> bool:
        """Whether it is stored as it is shown."""
        return self.orientation not in range(2, 9)

    @property
    def is_lossy(self) -> bool:
        """Whether its compression may have discarded information."""
        return self.lossy_method is not None

    @property
    def section_shape(self) -> tuple[int, int]:
        """A field is square. A few rows more are a footer, with text that may name the patient."""
        rows, columns = self.shape
        has_footer = 0 < rows - columns <= min(_MAX_FOOTER_ROWS, columns // 4)
        return (columns, columns) if has_footer else self.shape

    def decode_section(self) -> Section:
        """Return upright grey samples of `section_shape`. Raises InputDeclinedError."""
        return color_conversion.convert_to_section(
            self._decode_upright()[: self.section_shape[0]], self.max_value
        )

    def decode_photograph(self, factor: int = 1) -> NDArray[np.uint8]:
        """Return upright sRGB reduced by `factor`, with transparent pixels black."""
        limits.check_photograph(*self.shape)
        rgb = color_conversion.convert_to_photograph(
            self._decode_upright(factor), self.max_value, self.shape, factor
        )
        return color_profiles.convert_to_srgb(rgb, self.icc_profile)

    @abstractmethod
    def decode_samples(self, factor: int) -> NDArray[Any]:
        """Return grey or RGB in the stored orientation, optionally reduced by `factor`."""

    def _decode_upright(self, factor: int = 1) -> NDArray[Any]:
        samples = self.decode_samples(factor)
        if self.orientation in _TRANSPOSED_ORIENTATIONS:
            samples = cv2.transpose(samples)
        if self.orientation in _FLIP_CODES:
            samples = cv2.flip(samples, _FLIP_CODES[self.orientation])
        return samples


def clear_transparent_pixels(samples: NDArray[Any], alpha: NDArray[Any], max_value: int) -> None:
    """Set pixels of under half opacity to black, which the models exclude from the skin.

    Other pixels keep their colour: blending with a background would imitate pigment.
    """
    samples[alpha <= max_value // 2] = 0
