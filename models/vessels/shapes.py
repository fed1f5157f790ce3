"""The vessel shapes that a network can classify."""

from enum import StrEnum

SHAPE_STRIDE_PX = 4
"""A network predicts one shape for each square of this many pixels on a side."""


class VesselShape(StrEnum):
    """The order is that of the network's output channels."""

    DOTTED = "dotted"
    """Dots and coils."""
    LINEAR = "linear"
    """Straight, curved or serpentine, without branches."""
    LOOPED = "looped"
    """Hairpins."""
    BRANCHING = "branching"

    @property
    def label(self) -> int:
        """The value in label maps, from 1. The value 0 means no vessel or no known shape."""
        return list(VesselShape).index(self) + 1
