"""The model inputs: a confocal stack or a dermoscopy photograph."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Section = NDArray[np.uint8] | NDArray[np.uint16]
WORKING_SIZE_PX = 1024
"""The long side at which photographs are analysed."""


@dataclass(frozen=True)
class Stack:
    """En-face sections of one size. A single section or a mosaic is a stack of one."""

    sections: Sequence[Section]
    """May decode on access, from any thread: index each once, and do not keep them all."""
    depths_um: tuple[float, ...]
    """One per section, strictly increasing. Only their differences matter, unless
    `is_from_surface`."""
    pixel_um: float
    max_value: int = 255
    """The value of a saturated pixel."""
    is_from_surface: bool = False
    """Whether the microscope recorded `depths_um` as depths below the skin surface."""


@dataclass(frozen=True)
class Photograph:
    """A dermoscopy photograph."""

    rgb: NDArray[np.uint8]
    """The whole field. A reader may reduce it while decoding, to no less than the working size."""
    source_shape: tuple[int, int]
    """Rows and columns of the original, to which the mask and all pixel measurements refer."""
    pixel_um: float | None = None
    """The pixel spacing of the original, or None if it is unknown."""


type ModelInput = Stack | Photograph
