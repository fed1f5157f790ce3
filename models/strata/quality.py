"""Quality checks that need no model: blank, saturated or noise-only images, and motion."""

from collections.abc import Sequence
from enum import StrEnum
from itertools import pairwise

import cv2
import numpy as np
from numpy.typing import NDArray

from models.errors import InputDeclinedError
from models.findings import Note

Image = NDArray[np.uint8]
"""A section or tile at 2 µm per pixel, stretched to 8 bits."""

_BLOCK_PX = 4
_BLOCK_UM = 8.0
_MIN_STRUCTURE_RATIO = 1.5
"""How much more the blocks must vary than if their pixels were independent."""
_MAX_DEFECTIVE_FRACTION = 0.5
_MAX_INTERIOR_DEFECTIVE_FRACTION = 0.2
"""Tighter, because stacks often begin above the signal and end below it."""
_JUMP_UM = 20.0
_MIN_PEAK_MARGIN = 3.0
"""Standard deviations by which a distant peak must exceed any near one. Noise gives about 2."""
_MAX_JUMP_FRACTION = 0.25


class Defect(StrEnum):
    """Why a section or tile is not usable. The value appears in notes."""

    BLANK = "blank"
    SATURATED = "saturated"
    NOISE = "only noise"


def compute_thumbnail(image: Image) -> NDArray[np.float32]:
    """Downsample and band-pass filter to structures of 8 to 50 µm, without speckle or shading."""
    rows, columns = (size // _BLOCK_PX for size in image.shape)
    cropped = image[: rows * _BLOCK_PX, : columns * _BLOCK_PX].astype(np.float32)
    blocks = cv2.resize(cropped, (columns, rows), interpolation=cv2.INTER_AREA)
    return np.asarray(blocks - cv2.blur(blocks, (7, 7)), np.float32)


def detect_defect(image: Image, thumbnail: NDArray[np.float32]) -> Defect | None:
    """Return the defect of `image`, if any. `thumbnail` is from `compute_thumbnail`."""
    histogram = np.bincount(image[::2, ::2].ravel(), minlength=256) / image[::2, ::2].size
    mode = int(histogram.argmax())
    if histogram[max(mode - 1, 0) : mode + 2].sum() > 0.98:
        return Defect.BLANK
    if histogram[mode] > 0.5:
        return Defect.SATURATED if mode > 127 else Defect.BLANK
    pixel_variance = cv2.norm(image[1:], image[:-1], cv2.NORM_L2SQR) / (2 * image[1:].size)
    return (
        Defect.NOISE
        if thumbnail.var() < _MIN_STRUCTURE_RATIO * pixel_variance / _BLOCK_PX**2
        else None
    )


def check_defects(defects: Sequence[Defect | None], is_mosaic: bool) -> tuple[Note, ...]:
    """Return a note on the defective parts. Raises InputDeclinedError if there are too many."""
    is_defective = np.array([defect is not None for defect in defects])
    if not is_defective.any():
        return ()
    defect_names = " or ".join(sorted({defect for defect in defects if defect}))
    if len(defects) == 1:
        raise InputDeclinedError(f"The section is {defect_names}.")
    part_noun = "tiles" if is_mosaic else "sections"
    verb = "are" if is_defective.sum() > 1 else "is"
    description = f"{is_defective.sum()} of {len(defects)} {part_noun} {verb} {defect_names}"
    usable_indices = np.flatnonzero(~is_defective)
    if is_mosaic:
        is_unusable = len(usable_indices) == 0
    else:
        is_unusable = len(usable_indices) < 2 or is_defective.mean() > _MAX_DEFECTIVE_FRACTION
        is_unusable = (
            is_unusable
            or is_defective[usable_indices[0] : usable_indices[-1] + 1].mean()
            > _MAX_INTERIOR_DEFECTIVE_FRACTION
        )
    if is_unusable:
        raise InputDeclinedError(f"{description}.")
    return (Note("sections_left_out", f"{description}, and left out."),)


def check_motion(thumbnails: Sequence[NDArray[np.float32]]) -> None:
    """Raise InputDeclinedError if too many consecutive sections are shifted by over _JUMP_UM."""
    shape = [cv2.getOptimalDFTSize(size) for size in thumbnails[0].shape]
    down, right = (_BLOCK_UM * np.fft.fftfreq(size, 1 / size) for size in shape)
    is_near = np.hypot(down[:, None], right) <= _JUMP_UM
    padded = np.zeros(shape, np.float32)

    def compute_spectrum(thumbnail: NDArray[np.float32]) -> cv2.typing.MatLike:
        padded[: thumbnail.shape[0], : thumbnail.shape[1]] = thumbnail
        return cv2.dft(padded)

    jump_count = 0
    for upper, lower in pairwise(map(compute_spectrum, thumbnails)):
        product = cv2.mulSpectrums(upper, lower, 0, conjB=True)
        correlation = cv2.idft(product, flags=cv2.DFT_REAL_OUTPUT)
        jump_count += bool(
            correlation.max() - correlation[is_near].max() > _MIN_PEAK_MARGIN * correlation.std()
        )
    if jump_count > max(_MAX_JUMP_FRACTION * (len(thumbnails) - 1), 1):
        raise InputDeclinedError(
            f"Heavy motion: in {jump_count} of {len(thumbnails) - 1} steps the skin moved "
            f"more than {_JUMP_UM:g} um sideways."
        )
