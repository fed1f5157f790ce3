"""One grey scale for all sections of a stack, which keeps their relative brightness."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from dicom_node.io.grayscale import ValueRange
from dicom_node.io.presentation import has_shutter
from dicom_node.series.frame_positions import FramePosition
from dicom_node.series.lazy_sections import LazySections
from models.errors import InputDeclinedError

_PROBED_SECTION_COUNT = 5
_MAX_CLIPPED_FRACTION = 0.01


def render_sections(planes: Sequence[FramePosition]) -> tuple[LazySections, str]:
    """Return the sections, and a sentence for the result if their display window is not applied.

    A window or VOI LUT is applied if all sections share it and it discards no signal.
    """
    if len(planes) == 1 and has_shutter(planes[0].dataset, planes[0].index):
        # The model crops a border only where several sections distinguish it from dark skin.
        raise InputDeclinedError(
            "The section has a display shutter, which would be read as dark skin."
        )
    grayscales = [gray for plane in planes if (gray := plane.decoder.get_grayscale(plane.index))]
    if all(grayscale.is_default for grayscale in grayscales):
        return _create_sections(planes, None, use_voi=False), ""
    lows, highs = zip(*(grayscale.compute_range() for grayscale in grayscales), strict=True)
    value_range = min(lows), max(highs)
    unwindowed = _create_sections(planes, value_range, use_voi=False)
    voi_keys = {grayscale.voi_key for grayscale in grayscales}
    if len(voi_keys) > 1:
        return unwindowed, "The display window differs between sections, and is not applied."
    if not voi_keys.pop():
        return unwindowed, ""
    probed_planes = planes[:: -(-len(planes) // _PROBED_SECTION_COUNT)]
    if any(_is_clipped(plane, value_range) for plane in probed_planes):
        return unwindowed, "The display window clips the signal, and is not applied."
    return _create_sections(planes, value_range, use_voi=True), ""


def _create_sections(
    planes: Sequence[FramePosition], value_range: ValueRange | None, *, use_voi: bool
) -> LazySections:
    return LazySections(
        partial(plane.decoder.decode_section, plane.index, value_range, use_voi=use_voi)
        for plane in planes
    )


def _is_clipped(plane: FramePosition, value_range: ValueRange) -> bool:
    """Whether the window merges many pixels of different values into black or white."""
    decoder = plane.decoder
    grayscale = decoder.get_grayscale(plane.index)
    if grayscale is None or grayscale.build_table(value_range, use_voi=True) is None:
        return False
    windowed, unwindowed = (
        decoder.decode_section(plane.index, value_range, use_voi=use_voi)[::4, ::4]
        for use_voi in (True, False)
    )
    black_values = unwindowed[windowed == 0]
    white_values = unwindowed[windowed == decoder.max_value]
    tolerance = decoder.max_value // 255
    clipped_count = np.count_nonzero(black_values < int(black_values.max(initial=0)) - tolerance)
    clipped_count += np.count_nonzero(
        white_values > int(white_values.min(initial=decoder.max_value)) + tolerance
    )
    return bool(clipped_count > _MAX_CLIPPED_FRACTION * windowed.size)
