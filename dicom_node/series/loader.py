"""Loads the files of one series as the models' inputs."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pydicom import uid

from dicom_node.errors import LimitExceededError, UnreadableFileError
from dicom_node.io import color_conversion, limits
from dicom_node.io.attributes import get_code_string, get_positive_int
from dicom_node.io.header import is_phantom
from dicom_node.io.part10 import Part10File, read_part10_file
from dicom_node.io.pixel_decoding import FrameDecoder, compute_pixel_digest
from dicom_node.series.frame_positions import FramePosition, read_frame_positions, read_spacing_um
from dicom_node.series.sources import FallbackSpacing, PhotographSource, Source, StackSource
from dicom_node.series.spacing import resolve_photograph_pixel, resolve_stack_spacing
from dicom_node.series.stack_geometry import group_into_stacks, resolve_depths
from dicom_node.series.stack_rendering import render_sections
from models.errors import InputDeclinedError
from models.images import Photograph, Stack
from models.modality import ImagingModality


def read_sources(
    paths: Sequence[Path], modality: ImagingModality, fallback: FallbackSpacing
) -> list[Source]:
    """Return one source for each stack, mosaic or photograph, whatever the order of `paths`.

    Raises InputDeclinedError, as may decoding a section later, or JobHeldError without a spacing.
    """
    if modality is ImagingModality.DERMOSCOPY:
        limits.check_count(len(paths), limits.MAX_PHOTOGRAPHS, "photographs in the series")
        return [
            _build_photograph_source(FrameDecoder(instance), fallback)
            for instance in _read_instances(paths)
        ]
    instances = _read_instances(paths)
    limits.check_count(
        sum(instance.frame_count for instance in instances), limits.MAX_SECTIONS, "sections"
    )
    planes = [
        plane for instance in instances for plane in read_frame_positions(FrameDecoder(instance))
    ]
    return [_build_stack_source(stack, fallback) for stack in group_into_stacks(planes)]


def _read_instances(paths: Sequence[Path]) -> list[Part10File]:
    """Return the instances by instance number, without duplicates."""
    instances: dict[str, Part10File] = {}
    for path in paths:
        try:
            instance = read_part10_file(path)
        except (UnreadableFileError, LimitExceededError) as error:
            raise InputDeclinedError(str(error)) from error
        dataset = instance.dataset
        if (
            get_code_string(dataset, "SOPClassUID")
            == uid.ConfocalMicroscopyTiledPyramidalImageStorage
        ):
            raise InputDeclinedError(
                "Tiled pyramidal images are not analysed. Send a mosaic as one frame."
            )
        first = instances.setdefault(
            get_code_string(dataset, "SOPInstanceUID") or str(path), instance
        )
        if first is not instance and compute_pixel_digest(first.path) != compute_pixel_digest(path):
            raise InputDeclinedError("Two different images have the same SOP Instance UID.")
    ordered = sorted(
        instances, key=lambda key: (get_positive_int(instances[key].dataset, "InstanceNumber"), key)
    )
    return [instances[key] for key in ordered]


def _build_stack_source(planes: list[FramePosition], fallback: FallbackSpacing) -> StackSource:
    distinct_values: dict[str, set[object]] = {
        "size": {plane.decoder.shape for plane in planes},
        "bit depth": {plane.decoder.max_value for plane in planes},
        "pixel size": {tuple(f"{side:.3g}" for side in plane.spacing_um) for plane in planes},
    }
    for property_name, values in distinct_values.items():
        if len(values) > 1:
            raise InputDeclinedError(
                f"The sections differ in {property_name}, so they are not one stack."
            )
    pixel, depths = resolve_stack_spacing(
        planes[0].spacing_um, fallback, partial(resolve_depths, planes, fallback)
    )
    planes = depths.planes
    sections, window_note = render_sections(planes)
    return StackSource(
        stack=Stack(
            sections, depths.um, pixel.um, planes[0].decoder.max_value, depths.is_from_surface
        ),
        headers=tuple(plane.dataset for plane in planes),
        frame_indices=tuple(plane.index for plane in planes),
        paths=tuple(plane.decoder.instance.path for plane in planes),
        scale_note=f"{pixel.note} {depths.note} {window_note}".strip(),
        phantom=all(is_phantom(plane.dataset) for plane in planes),
        original=planes[0].decoder.instance,
    )


def _build_photograph_source(decoder: FrameDecoder, fallback: FallbackSpacing) -> PhotographSource:
    instance = decoder.instance
    if instance.frame_count > 1:
        raise InputDeclinedError(
            f"The instance is a movie of {instance.frame_count} frames, not a photograph."
        )
    pixel_um, note = resolve_photograph_pixel(
        read_spacing_um(instance.dataset), decoder.shape, fallback
    )
    rgb = decoder.decode_photograph(color_conversion.compute_reduction_factor(*decoder.shape))
    return PhotographSource(
        photograph=Photograph(rgb, decoder.shape, pixel_um),
        header=instance.dataset,
        path=instance.path,
        scale_note=note,
        phantom=is_phantom(instance.dataset),
        decode_full_rgb=decoder.decode_photograph,
        original=instance,
        is_adjusted=decoder.is_adjusted(),
    )
