"""The output of a vessel network for one photograph."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from models.dermoscopy.image_ops import Mask, Shape, get_shape, resize_and_threshold
from models.vessels.shapes import VesselShape


@dataclass(frozen=True)
class VesselSegmentation:
    """Arrays of one shape (rows, columns) that cover the photograph at the network's resolution."""

    quantised_logits: NDArray[np.uint8]
    """Above 127 on vessels."""
    skin: Mask
    """The visible skin."""
    shape_labels: NDArray[np.uint8] | None = None
    """`VesselShape.label` on vessels and 0 elsewhere. None if the network has no shape classes."""

    @cached_property
    def mask(self) -> Mask:
        """The vessel pixels."""
        return self.resize_mask(get_shape(self.skin))

    def resize_mask(self, shape: Shape) -> Mask:
        """Return the vessel mask at `shape`, with contours interpolated from the logits."""
        return resize_and_threshold(self.quantised_logits, shape)


def count_shapes(shape_labels: NDArray[np.uint8]) -> dict[VesselShape, int]:
    """Return the number of pixels of each shape in a label array."""
    return {shape: int(np.count_nonzero(shape_labels == shape.label)) for shape in VesselShape}
