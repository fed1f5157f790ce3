"""The network architectures that a model card can name."""

from enum import StrEnum


class Architecture(StrEnum):
    """The values are stored in model cards."""

    RESIDUAL = "residual"
    COMPACT = "compact"
    PAPER = "paper"

    @property
    def patch_px(self) -> int:
        """The side length of training patches."""
        return {Architecture.RESIDUAL: 128, Architecture.COMPACT: 96, Architecture.PAPER: 64}[self]
