"""The paper's preprocessing. A bundle records which steps its network was trained with."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from models.dermoscopy import artefacts
from models.dermoscopy.image_ops import Mask, Rgb, Shape
from models.dermoscopy.preparation import get_working_shape

_MIN_SIZE_PX = 256
_MAX_SIZE_PX = 1280
"""Bounds the time: a wider field is analysed with larger pixels than `working_pixel_um`."""


@dataclass(frozen=True)
class PreprocessingConfig:
    """Enabled preprocessing steps. The field names are keys of stored model cards."""

    remove_frame: bool = True
    inpaint_hair: bool = False
    inpaint_bubbles: bool = False
    normalise: bool = True
    working_pixel_um: Annotated[float, Field(gt=0)] | None = None
    """The pixel size of the network's input, for photographs with a known scale."""

    def get_input_shape(self, source_shape: Shape, pixel_um: float | None = None) -> Shape:
        """Return the shape at which the network analyses a photograph with pixels of `pixel_um`."""
        if pixel_um is None or self.working_pixel_um is None:
            return get_working_shape(source_shape)
        size_px = max(source_shape) * pixel_um / self.working_pixel_um
        return get_working_shape(source_shape, min(max(size_px, _MIN_SIZE_PX), _MAX_SIZE_PX))

    def inpaint_artefacts(self, rgb: Rgb) -> Rgb:
        """Return `rgb` with hair and bubbles inpainted, where those steps are enabled."""
        if self.inpaint_hair:
            rgb = artefacts.inpaint_region(rgb, artefacts.find_hair(rgb))
        if self.inpaint_bubbles:
            rgb = artefacts.inpaint_region(rgb, artefacts.find_bubbles(rgb))
        return rgb

    def get_search_mask(self, field: Mask) -> Mask:
        """Return the region in which vessels may be predicted, given the visible skin `field`."""
        return field if self.remove_frame else np.ones_like(field)
