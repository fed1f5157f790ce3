"""The kinds of image that dermnode reads. Reading and routing depend on this, not on analyses."""

from enum import StrEnum


class ImagingModality(StrEnum):
    """The values are released, in `--as` and in the `analyse` key of a rule."""

    RCM = "rcm"
    DERMOSCOPY = "dermoscopy"

    @property
    def plural_noun(self) -> str:
        """The name of its model inputs in a message."""
        return "stacks" if self is ImagingModality.RCM else "photographs"
