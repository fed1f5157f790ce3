"""The attributes that select a frame's colours, shape and visible area (PS3.3 C.7.6, C.11.15)."""

import cv2
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from dicom_node.io import color_profiles
from dicom_node.io.attributes import get_code_string, get_floats, get_sequence_item
from models.errors import InputDeclinedError

_MAX_ASPECT_RATIO = 1.01
_MAX_COORDINATE = 2**20


def list_functional_groups(dataset: Dataset, index: int) -> tuple[Dataset, Dataset]:
    """Return the frame's own and the shared functional groups, each empty if absent."""
    per_frame = get_sequence_item(dataset, "PerFrameFunctionalGroupsSequence", index)
    return per_frame, get_sequence_item(dataset, "SharedFunctionalGroupsSequence")


def get_frame_attributes(dataset: Dataset, index: int, group_keyword: str) -> Dataset:
    """Return the frame's own functional group, else the shared one, else `dataset` itself."""
    per_frame, shared = list_functional_groups(dataset, index)
    return (
        get_sequence_item(per_frame, group_keyword)
        or get_sequence_item(shared, group_keyword)
        or dataset
    )


def read_icc_profile(dataset: Dataset, embedded_profile: bytes | None) -> bytes | None:
    """Return ICC Profile, else the JPEG stream's `embedded_profile`, else that of Color Space."""
    locations = (dataset, get_sequence_item(dataset, "OpticalPathSequence"))
    for location in locations:
        if isinstance(profile := location.get("ICCProfile"), bytes) and profile:
            return profile
    color_space = get_code_string(locations[0], "ColorSpace") or get_code_string(
        locations[1], "ColorSpace"
    )
    return embedded_profile or color_profiles.get_named_profile(color_space)


def check_aspect_ratio(dataset: Dataset) -> None:
    """Raise InputDeclinedError if viewers stretch the image by Pixel Aspect Ratio (0028,0034)."""
    sides = [side for side in get_floats(dataset, "PixelAspectRatio") if side > 0]
    if len(sides) == 2 and max(sides) > _MAX_ASPECT_RATIO * min(sides):
        raise InputDeclinedError(
            f"The Pixel Aspect Ratio is {sides[0]:g}:{sides[1]:g}. "
            "The pixels are not square, so shapes in the skin are distorted."
        )


def has_shutter(dataset: Dataset, index: int) -> bool:
    """Return whether frame `index` has a display shutter."""
    attributes = get_frame_attributes(dataset, index, "FrameDisplayShutterSequence")
    return bool(get_code_string(attributes, "ShutterShape"))


def build_shutter_mask(
    dataset: Dataset, index: int, shape: tuple[int, int]
) -> NDArray[np.bool_] | None:
    """Return True where a display shutter hides a pixel, or None without one (PS3.3 C.7.6.11)."""
    if not has_shutter(dataset, index):
        return None
    attributes = get_frame_attributes(dataset, index, "FrameDisplayShutterSequence")
    is_hidden = np.zeros(shape, np.bool_)
    for shutter_shape in get_code_string(attributes, "ShutterShape").split("\\"):
        try:
            is_hidden |= _draw_opening(attributes, shutter_shape.strip(), shape) == 0
        except ValueError, cv2.error:
            raise InputDeclinedError(
                "The display shutter is a bitmap or lacks its coordinates, "
                "so the visible part of the image is unknown."
            ) from None
    if is_hidden.all():
        raise InputDeclinedError("The display shutter hides the whole image.")
    return is_hidden


def _draw_opening(
    attributes: Dataset, shutter_shape: str, shape: tuple[int, int]
) -> NDArray[np.uint8]:
    """1 inside the shutter's opening. DICOM gives (row, column), counted from 1."""

    def read_integers(*keywords: str) -> list[int]:
        values = [value for keyword in keywords for value in get_floats(attributes, keyword)]
        return [int(np.clip(value, -_MAX_COORDINATE, _MAX_COORDINATE)) for value in values]

    opening = np.zeros(shape, np.uint8)
    match shutter_shape:
        case "RECTANGULAR":
            left, right, top, bottom = read_integers(
                "ShutterLeftVerticalEdge",
                "ShutterRightVerticalEdge",
                "ShutterUpperHorizontalEdge",
                "ShutterLowerHorizontalEdge",
            )
            opening[max(top - 1, 0) : max(bottom, 0), max(left - 1, 0) : max(right, 0)] = 1
        case "CIRCULAR":
            row, column, radius = read_integers(
                "CenterOfCircularShutter", "RadiusOfCircularShutter"
            )
            cv2.circle(opening, (column - 1, row - 1), radius, 1, cv2.FILLED)
        case "POLYGONAL" if vertices := read_integers("VerticesOfThePolygonalShutter"):
            cv2.fillPoly(opening, [np.array(vertices, np.int32).reshape(-1, 2)[:, ::-1] - 1], 1)
        case _:
            raise ValueError("unsupported shutter shape")
    return opening
