"""Guo-Hall thinning (1989) over the foreground pixels only.

`skimage.morphology.thin` filters the whole image in each iteration, which is much slower on sparse
masks.
"""

import numpy as np

from models.dermoscopy.image_ops import Mask


def thin_mask(mask: Mask) -> Mask:
    """Return the skeleton of `mask`, one pixel wide. The border pixels of `mask` must be False."""
    pixels, width = mask.flatten(), mask.shape[1]
    clockwise = np.array([-width, 1 - width, 1, width + 1, width, width - 1, -1, -width - 1])
    remaining = np.flatnonzero(pixels)
    while True:
        count = len(remaining)
        for removable in _REMOVAL_TABLES:
            is_removed = removable[
                np.packbits(pixels[remaining[:, None] + clockwise], bitorder="little")
            ]
            pixels[remaining[is_removed]] = False
            remaining = remaining[~is_removed]
        if len(remaining) == count:
            return pixels.reshape(mask.shape)


def _build_removal_table(rotation: int) -> Mask:
    """Return whether the centre is removable, for each of the 256 neighbourhoods.

    Bits run clockwise from the north.
    """
    ring = np.roll((np.arange(256) >> np.arange(8)[:, None]) & 1 == 1, rotation, axis=0)
    sides, corners = ring[::2], ring[1::2]
    before_sides = corners | np.roll(sides, -1, axis=0)
    is_simple_point = (~sides & before_sides).sum(axis=0) == 1
    neighbours = np.minimum(before_sides.sum(axis=0), (sides | corners).sum(axis=0))
    is_protected = (ring[4] | ring[5] | ~ring[7]) & ring[6]
    return np.asarray(is_simple_point & (neighbours >= 2) & (neighbours <= 3) & ~is_protected)


_REMOVAL_TABLES = (_build_removal_table(0), _build_removal_table(4))
"""The two sub-iterations: north-east boundary, then south-west boundary."""
