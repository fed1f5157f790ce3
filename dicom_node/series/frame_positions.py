"""The position of each frame as its header states it, without validation."""

from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from dicom_node.io.attributes import (
    get_code_string,
    get_float,
    get_floats,
    get_positive_int,
    get_sequence_item,
    get_text,
)
from dicom_node.io.dicom_file import IMPORT_MARKER
from dicom_node.io.pixel_decoding import FrameDecoder
from dicom_node.io.presentation import list_functional_groups


@dataclass(frozen=True)
class FramePosition:
    """One frame, with the attributes that assign it to a stack and a depth."""

    decoder: FrameDecoder
    index: int
    """Of the frame in its instance."""
    ordinal: float | None
    """Its number in the order of acquisition."""
    depth_um: float | None
    """Image Acquisition Depth."""
    is_from_surface: bool
    """Whether the origin of `depth_um` is the skin surface."""
    height_um: float | None
    """Along the optical axis, which may point either way."""
    step_um: float | None
    spacing_um: tuple[float, ...]
    is_time_series: bool
    """Whether it is one of several frames that are declared to differ in time."""
    stack: tuple[str, ...]
    """The UIDs of its instance and lesion. Frames that differ in them are of different stacks."""
    acquisition: tuple[str, ...]
    """Acquisition identifiers. Each separates stacks too, unless it is unique to every frame."""

    @property
    def dataset(self) -> Dataset:
        """The header of its instance."""
        return self.decoder.instance.dataset


def read_frame_positions(decoder: FrameDecoder) -> list[FramePosition]:
    """Return the position of each frame of an instance."""
    dataset, frame_count = decoder.instance.dataset, decoder.instance.frame_count
    depth_um = _convert_mm_to_um(get_float(dataset, "ImageAcquisitionDepth"))
    is_from_surface = depth_um is not None and _is_depth_from_surface(dataset)
    if depth_um is None and _is_imported(dataset):
        depth_um = _convert_mm_to_um(get_float(dataset, "SliceLocation"))  # increases with depth
    locations = get_floats(dataset, "SliceLocationVector" if frame_count > 1 else "SliceLocation")
    is_time_series = frame_count > 1 and (
        depth_um is not None or any(tag in dataset for tag in ("FrameTime", "FrameTimeVector"))
    )
    is_whole_stack = frame_count > 1 or get_positive_int(dataset, "ImagesInAcquisition") == 1
    stack_uid = get_code_string(dataset, "ConcatenationUID") or (
        get_code_string(dataset, "SOPInstanceUID") if is_whole_stack else ""
    )
    lesion = get_code_string(dataset, "TrackingUID") or get_text(dataset, "TrackingID")
    acquisition = tuple(
        get_code_string(dataset, keyword)
        for keyword in ("AcquisitionUID", "AcquisitionNumber", "FrameOfReferenceUID")
    )
    frame_offset = get_positive_int(dataset, "ConcatenationFrameOffsetNumber")
    planes = []
    for index in range(frame_count):
        groups = _FunctionalGroups(dataset, index)
        content, measures = groups["FrameContentSequence"], groups["PixelMeasuresSequence"]
        height_um = _get_height_um(groups, dataset if frame_count == 1 else Dataset())
        if height_um is None and len(locations) == frame_count:
            height_um = _convert_mm_to_um(locations[index])
        step_mm = get_float(measures, "SpacingBetweenSlices") or get_float(
            dataset, "SpacingBetweenSlices"
        )
        ordinal = get_float(dataset, "InstanceNumber")
        if frame_count > 1:
            ordinal = get_positive_int(content, "InStackPositionNumber") or frame_offset + index + 1
        planes.append(
            FramePosition(
                decoder=decoder,
                index=index,
                ordinal=ordinal,
                depth_um=depth_um if frame_count == 1 else None,
                is_from_surface=is_from_surface,
                height_um=height_um,
                step_um=_convert_mm_to_um(abs(step_mm)) if step_mm else None,
                spacing_um=_get_spacing_um(measures, dataset),
                is_time_series=is_time_series,
                stack=(stack_uid, lesion),
                acquisition=(*acquisition, get_text(content, "StackID")),
            )
        )
    return planes


def _is_depth_from_surface(dataset: Dataset) -> bool:
    """PS3.3 C.8.35.3 measures it from the tissue surface, which ex vivo is a cut face.

    Archives hold instances in which `dermnode import` 0.1 and 0.2 counted from the first section.
    """
    return not _is_imported(dataset) and get_code_string(dataset, "TissueLocation") != "EXVIVO"


def _is_imported(dataset: Dataset) -> bool:
    return get_text(dataset, "ManufacturerModelName") == IMPORT_MARKER


def read_spacing_um(dataset: Dataset) -> tuple[float, ...]:
    """Return the spacing between rows and between columns, or () if the header has none."""
    return _get_spacing_um(_FunctionalGroups(dataset, 0)["PixelMeasuresSequence"], dataset)


def _get_spacing_um(measures: Dataset, dataset: Dataset) -> tuple[float, ...]:
    spacing_mm = get_floats(measures, "PixelSpacing") or get_floats(dataset, "PixelSpacing")
    return tuple(round(side * 1000, 6) for side in spacing_mm if side > 0)


class _FunctionalGroups:
    """A frame's functional groups, per-frame or else shared (PS3.3 C.7.6.16)."""

    def __init__(self, dataset: Dataset, index: int) -> None:
        self._per_frame, self._shared = list_functional_groups(dataset, index)

    def __getitem__(self, keyword: str) -> Dataset:
        return get_sequence_item(self._per_frame, keyword) or get_sequence_item(
            self._shared, keyword
        )


def _get_height_um(groups: _FunctionalGroups, image: Dataset) -> float | None:
    slide_um = get_float(groups["PlanePositionSlideSequence"], "ZOffsetInSlideCoordinateSystem")
    if slide_um is not None:
        return slide_um
    position, orientation = (
        get_floats(groups[group], keyword) or get_floats(image, keyword)
        for group, keyword in [
            ("PlanePositionSequence", "ImagePositionPatient"),
            ("PlaneOrientationSequence", "ImageOrientationPatient"),
        ]
    )
    if len(position) != 3:
        return None
    normal = np.cross(orientation[:3], orientation[3:]) if len(orientation) == 6 else (0, 0, 1)
    return _convert_mm_to_um(float(np.dot(position, normal)))


def _convert_mm_to_um(value: float | None) -> float | None:
    """Rounded, since 0.007 mm is not quite 7 µm in binary."""
    return None if value is None else round(value * 1000, 3)
