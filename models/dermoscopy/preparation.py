"""The preprocessing and checks that all analyses of one photograph share."""

from dataclasses import dataclass

from models.dermoscopy import quality
from models.dermoscopy.field_of_view import FieldOfView, find_field_of_view
from models.dermoscopy.image_ops import Rgb, Shape, get_shape, resize_image
from models.images import WORKING_SIZE_PX, Photograph


@dataclass(frozen=True)
class PreparedPhotograph:
    """A photograph at the working size that has passed the quality checks."""

    rgb: Rgb
    field: FieldOfView


def prepare_photograph(photograph: Photograph, research: bool = False) -> PreparedPhotograph:
    """Resize `photograph`, find its field of view and check its quality.

    Raises InputDeclinedError if it is unsuitable. `research` skips the check that it shows skin.
    """
    quality.check_size(photograph.source_shape)
    rgb = resize_image(photograph.rgb, get_working_shape(photograph.source_shape))
    field = find_field_of_view(rgb)
    quality.check_image_quality(field.blacken_border(rgb), field, research)
    return PreparedPhotograph(rgb, field)


def get_working_shape(shape: Shape, size_px: float = WORKING_SIZE_PX) -> Shape:
    """Scale `shape` so that its long side is `size_px`."""
    scale = size_px / max(shape)
    return max(round(shape[0] * scale), 1), max(round(shape[1] * scale), 1)


def resize_to_working_size(rgb: Rgb, size_px: int = WORKING_SIZE_PX) -> Rgb:
    """Resize `rgb` so that its long side is `size_px`."""
    return resize_image(rgb, get_working_shape(get_shape(rgb), size_px))
