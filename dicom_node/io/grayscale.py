"""A frame's Modality LUT, VOI LUT, polarity and padding as one lookup table (PS3.3 C.11)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels.processing import apply_modality_lut, apply_voi
from pydicom.tag import Tag

from dicom_node.io.attributes import (
    MALFORMED_VALUE_ERRORS,
    get_code_string,
    get_float,
    get_sequence_item,
)
from dicom_node.io.presentation import get_frame_attributes, list_functional_groups
from models.errors import InputDeclinedError

type ValueRange = tuple[float, float]
"""The values, after the Modality LUT, that are displayed as the two ends of the grey scale."""

_KEYWORDS = (
    "RescaleSlope",
    "RescaleIntercept",
    "ModalityLUTSequence",
    "WindowCenter",
    "VOILUTSequence",
    "PresentationLUTShape",
    "PresentationLUTSequence",
    "PixelPaddingValue",
    "PixelValueTransformationSequence",
    "FrameVOILUTSequence",
)
_TAGS = frozenset(map(Tag, _KEYWORDS))
_DAMAGED_LUT = "The image's Modality LUT or VOI LUT is damaged, so its grey levels are unknown."


@dataclass(frozen=True)
class Grayscale:
    """Tables are indexed by the levels of `decode_image`. Methods raise InputDeclinedError."""

    dataset: Dataset
    index: int
    max_value: int
    signed_offset: int
    """What `decode_image` adds to a signed stored value."""

    @property
    def is_default(self) -> bool:
        """Whether the frame has none of the attributes that this class applies."""
        locations = (self.dataset, *list_functional_groups(self.dataset, self.index))
        return all(_TAGS.isdisjoint(location.keys()) for location in locations)

    @property
    def voi_key(self) -> tuple[object, ...]:
        """Equal for frames with the same window or VOI LUT; empty for a frame with neither."""
        attributes = self._voi_attributes
        if lut := get_sequence_item(attributes, "VOILUTSequence"):
            return repr(lut.get("LUTDescriptor")), tuple(lut.get("LUTData") or ())
        center, width = get_float(attributes, "WindowCenter"), get_float(attributes, "WindowWidth")
        if center is None or width is None or width <= 0:
            return ()
        return center, width, get_code_string(attributes, "VOILUTFunction")

    def compute_range(self) -> ValueRange:
        """Return the lowest and the highest value after the Modality LUT."""
        values = self._compute_values()
        return float(values.min()), float(values.max())

    def build_table(self, value_range: ValueRange, *, use_voi: bool) -> NDArray[Any] | None:
        """Return the displayed level for each level, or None for the identity.

        A linear window is limited to `value_range`, since a wider one only reduces contrast.
        """
        values = self._compute_values()
        voi_key = self.voi_key if use_voi else ()
        match voi_key:
            case (float(center), float(width), "SIGMOID"):
                fractions = (1 + np.tanh(2 * (values - center) / width)) / 2
            case (float(center), float(width), function):
                low = center - width / 2
                high = low + width - (function != "LINEAR_EXACT")
                fractions = _normalise(values, max(low, value_range[0]), min(high, value_range[1]))
            case ():
                fractions = _normalise(values, *value_range)
            case _:
                fractions = self._apply_voi_lut(values)
        if self._is_inverted():
            fractions = 1 - fractions
        table = np.rint(fractions * self.max_value).astype(np.min_scalar_type(self.max_value))
        table[self._find_padding()] = 0
        return None if np.array_equal(table, np.arange(self.max_value + 1)) else table

    @property
    def _modality_attributes(self) -> Dataset:
        return get_frame_attributes(self.dataset, self.index, "PixelValueTransformationSequence")

    @property
    def _voi_attributes(self) -> Dataset:
        return get_frame_attributes(self.dataset, self.index, "FrameVOILUTSequence")

    @property
    def _is_monochrome1(self) -> bool:
        return get_code_string(self.dataset, "PhotometricInterpretation") == "MONOCHROME1"

    def _list_stored_values(self) -> NDArray[np.int64]:
        levels = np.arange(self.max_value + 1)
        return (levels[::-1] if self._is_monochrome1 else levels) - self.signed_offset

    def _compute_values(self) -> NDArray[np.float64]:
        attributes, stored = self._modality_attributes, self._list_stored_values()
        if get_sequence_item(attributes, "ModalityLUTSequence"):
            try:
                return np.asarray(apply_modality_lut(stored, attributes), np.float64)
            except MALFORMED_VALUE_ERRORS:
                raise InputDeclinedError(_DAMAGED_LUT) from None
        slope, intercept = (
            get_float(attributes, f"Rescale{name}") for name in ("Slope", "Intercept")
        )
        return np.asarray(stored * (slope or 1.0) + (intercept or 0.0), np.float64)

    def _apply_voi_lut(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        attributes = self._voi_attributes
        try:
            bit_count = get_sequence_item(attributes, "VOILUTSequence").LUTDescriptor[2]
            entries = apply_voi(np.rint(values).astype(np.int64), attributes)
        except MALFORMED_VALUE_ERRORS:
            raise InputDeclinedError(_DAMAGED_LUT) from None
        return _normalise(np.asarray(entries, np.float64), 0, 2**bit_count - 1)

    def _is_inverted(self) -> bool:
        """MONOCHROME1 with INVERSE states one inversion twice (PS3.3 C.7.6.1.1)."""
        shape = get_code_string(self.dataset, "PresentationLUTShape")
        is_supported = shape in ("", "IDENTITY", "INVERSE")
        if not is_supported or get_sequence_item(self.dataset, "PresentationLUTSequence"):
            raise InputDeclinedError(
                "The image has a Presentation LUT other than IDENTITY or INVERSE."
            )
        if self._is_monochrome1 and shape == "IDENTITY":
            raise InputDeclinedError(
                "The polarity is ambiguous: MONOCHROME1 inverts the grey levels, "
                "and Presentation LUT Shape IDENTITY does not."
            )
        return self._is_monochrome1 or shape == "INVERSE"

    def _find_padding(self) -> NDArray[np.bool_]:
        stored = self._list_stored_values()
        keywords = ("PixelPaddingValue", "PixelPaddingRangeLimit")
        limits = [value for key in keywords if (value := get_float(self.dataset, key)) is not None]
        return (min(limits, default=np.inf) <= stored) & (stored <= max(limits, default=-np.inf))


def _normalise(values: NDArray[np.float64], low: float, high: float) -> NDArray[np.float64]:
    if high <= low:
        return (values > low).astype(np.float64)
    return np.clip((values - low) / (high - low), 0, 1)
