"""Converts non-DICOM image files and arrays to standard instances, or to model inputs."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from uuid import uuid4

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate

from dicom_node.conversion.image_inventory import find_max_value, list_section_pages
from dicom_node.conversion.iod_builder import Identity, SeriesBuilder, save_instance
from dicom_node.io import codestreams, color_conversion, color_profiles
from dicom_node.io.image_files import list_pages
from dicom_node.io.image_pages import JPEG_METHOD, ImagePage
from dicom_node.series.lazy_sections import LazySections
from dicom_node.series.sources import FallbackSpacing, PhotographSource, Source, StackSource
from dicom_node.series.spacing import resolve_photograph_pixel, resolve_stack_spacing
from dicom_node.series.stack_geometry import compute_depths_from_steps
from models.errors import InputDeclinedError
from models.images import Photograph, Stack
from models.modality import ImagingModality


@dataclass(frozen=True)
class _ImageStack:
    stack: Stack
    pages: list[ImagePage]
    scale_note: str


def read_image_files(
    path: Path, modality: ImagingModality, identity: Identity, fallback: FallbackSpacing
) -> list[Source]:
    """Read a directory of sections, a TIFF stack or one image, without writing DICOM files.

    Raises InputDeclinedError, as may decoding a section later, or JobHeldError without a spacing.
    """
    series = SeriesBuilder(identity, uuid4().hex)
    if modality is ImagingModality.DERMOSCOPY:
        return [_build_photograph_source(_get_single_page(path), series, identity, fallback)]
    image_stack = _read_image_stack(path, fallback)
    source = StackSource(
        stack=image_stack.stack,
        headers=tuple(_build_stack_headers(image_stack, series)),
        frame_indices=(0,) * len(image_stack.pages),
        paths=tuple(page.path for page in image_stack.pages),
        scale_note=image_stack.scale_note,
        phantom=identity.phantom,
    )
    return [source]


def import_stack(
    path: Path, identity: Identity, fallback: FallbackSpacing, output_directory: Path
) -> list[Path]:
    """Write Confocal Microscopy instances, all or none. A repeated import has the same UIDs."""
    image_stack = _read_image_stack(path, fallback)
    stack = image_stack.stack
    series = SeriesBuilder(
        identity, _compute_fingerprint(stack.sections, stack.pixel_um, stack.depths_um)
    )
    return _save_sections(stack, _build_stack_headers(image_stack, series), output_directory)


def import_photograph(
    path: Path, identity: Identity, fallback: FallbackSpacing, output_directory: Path
) -> Path:
    """Write an upright Dermoscopic Photography instance. A camera's JPEG is not recompressed.

    That JPEG keeps its colour profile, as ICC Profile (0028,2000). Decoded samples are sRGB.
    """
    page = _get_single_page(path)
    pixel_um, _ = resolve_photograph_pixel((), page.shape, fallback)
    rgb = page.decode_photograph()
    dataset = SeriesBuilder(identity, _compute_fingerprint([rgb], pixel_um)).build_photograph(
        page.shape, pixel_um
    )
    _record_lossy_compression(dataset, page)
    jpeg = _read_storable_jpeg(page)
    if jpeg is None:
        return save_instance(dataset, rgb.tobytes(), output_directory)
    dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
    dataset.PhotometricInterpretation = "YBR_FULL_422"
    if color_profiles.needs_conversion(page.icc_profile):
        dataset.ICCProfile = page.icc_profile
    return save_instance(dataset, encapsulate([jpeg]), output_directory)


def write_stack(stack: Stack, identity: Identity, output_directory: Path) -> list[Path]:
    """Write a new series of Confocal Microscopy instances, one per section."""
    series = SeriesBuilder(identity, uuid4().hex)
    return _save_sections(
        stack, _build_section_headers(stack, stack.sections[0].shape, series), output_directory
    )


def write_photograph(
    rgb: NDArray[np.uint8], pixel_um: float | None, identity: Identity, output_directory: Path
) -> Path:
    """Write a new series of one Dermoscopic Photography instance."""
    return save_instance(
        SeriesBuilder(identity, uuid4().hex).build_photograph(rgb.shape, pixel_um),
        rgb.tobytes(),
        output_directory,
    )


def _read_image_stack(path: Path, fallback: FallbackSpacing) -> _ImageStack:
    pages, steps = list_section_pages(path)
    pixel, (depths_um, depth_note) = resolve_stack_spacing(
        (), fallback, partial(compute_depths_from_steps, steps, fallback)
    )
    sections = LazySections(page.decode_section for page in pages)
    stack = Stack(sections, depths_um, pixel.um, find_max_value(pages))
    return _ImageStack(stack, pages, f"{pixel.note} {depth_note}".strip())


def _build_stack_headers(image_stack: _ImageStack, series: SeriesBuilder) -> list[Dataset]:
    headers = _build_section_headers(image_stack.stack, image_stack.pages[0].section_shape, series)
    for header, page in zip(headers, image_stack.pages, strict=True):
        _record_lossy_compression(header, page)
    return headers


def _build_section_headers(
    stack: Stack, shape: tuple[int, ...], series: SeriesBuilder
) -> list[Dataset]:
    section_count, bits = len(stack.depths_um), stack.max_value.bit_length()
    return [
        series.build_section(index, section_count, shape, bits, stack.pixel_um, depth_um)
        for index, depth_um in enumerate(stack.depths_um)
    ]


def _save_sections(stack: Stack, headers: list[Dataset], output_directory: Path) -> list[Path]:
    dtype = "u1" if stack.max_value < 256 else "<u2"
    return [
        save_instance(header, section.astype(dtype, copy=False).tobytes(), output_directory)
        for header, section in zip(headers, stack.sections, strict=True)
    ]


def _get_single_page(path: Path) -> ImagePage:
    if path.is_dir():
        raise InputDeclinedError("A photograph is one file, and this is a directory.")
    first, *others = list_pages(path)
    if any(page.shape == first.shape for page in others):
        raise InputDeclinedError(f"The file has {1 + len(others)} pages, and a photograph has one.")
    return first


def _build_photograph_source(
    page: ImagePage, series: SeriesBuilder, identity: Identity, fallback: FallbackSpacing
) -> PhotographSource:
    pixel_um, note = resolve_photograph_pixel((), page.shape, fallback)
    header = series.build_photograph(page.shape, pixel_um)
    _record_lossy_compression(header, page)
    return PhotographSource(
        photograph=Photograph(
            page.decode_photograph(color_conversion.compute_reduction_factor(*page.shape)),
            page.shape,
            pixel_um,
        ),
        header=header,
        path=page.path,
        scale_note=note,
        phantom=identity.phantom,
        decode_full_rgb=page.decode_photograph,
        is_adjusted=color_profiles.needs_conversion(page.icc_profile),
    )


def _read_storable_jpeg(page: ImagePage) -> bytes | None:
    """The file's own stream, if it is one that the JPEG Baseline transfer syntax can carry."""
    if page.lossy_method != JPEG_METHOD or not page.is_upright:
        return None
    try:
        stream = codestreams.parse_codestream(page.path.read_bytes())
    except codestreams.DECODING_ERRORS:
        return None
    return (
        codestreams.strip_jpeg_metadata(stream.data)
        if stream.is_baseline and stream.is_ybr
        else None
    )


def _record_lossy_compression(dataset: Dataset, page: ImagePage) -> None:
    if page.is_lossy:
        dataset.LossyImageCompression = "01"
        dataset.LossyImageCompressionMethod = page.lossy_method


def _compute_fingerprint(images: Iterable[NDArray[np.integer]], *geometry: object) -> str:
    """Decodes every image, so that a damaged one is found before anything is written."""
    digest = hashlib.sha256(repr(geometry).encode())
    for image in images:
        digest.update(np.ascontiguousarray(image).data)
    return digest.hexdigest()
