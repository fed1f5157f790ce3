"""The full-resolution planes of a TIFF file, selected by its own series and axes."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from tifffile import (
    COMPRESSION,
    EXTRASAMPLE,
    PHOTOMETRIC,
    TiffFile,
    TiffFrame,
    TiffPage,
    TiffPageSeries,
)

from dicom_node.io import color_conversion, color_profiles, limits
from dicom_node.io.codestreams import DECODING_ERRORS
from dicom_node.io.image_pages import JPEG_METHOD, ImagePage, clear_transparent_pixels
from models.errors import InputDeclinedError

_COLOR_SAMPLE_COUNTS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_ALPHA_TYPES = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
_JPEG_COMPRESSIONS = (COMPRESSION.OJPEG, COMPRESSION.JPEG)
_DEPTH_AXES = "ZIQ"
"""tifffile's codes for depth, a sequence of pages, and an unnamed axis."""
_AXIS_NAMES = {"C": "channels", "T": "time points", "R": "positions", "M": "mosaic tiles"}
_MIN_THUMBNAIL_AREA_RATIO = 4


@dataclass(frozen=True, kw_only=True)
class TiffPlane(ImagePage):
    """One plane of a TIFF file."""

    directory_offset: int
    """Of the image file directory, so that no earlier page is parsed."""
    data_offset: int | None
    """Of uncompressed samples that have no directory of their own, as in ImageJ's large files."""

    def decode_samples(self, factor: int) -> NDArray[Any]:
        with _open_tiff(self.path) as tiff:
            tiff.filehandle.seek(self.directory_offset)
            page = TiffPage(tiff, 0)
            if self.data_offset is None:
                samples = page.asarray(squeeze=False, maxworkers=1)
            else:
                tiff.filehandle.seek(self.data_offset)
                dtype = np.dtype(page.dtype).newbyteorder(tiff.byteorder)
                samples = tiff.filehandle.read_array(dtype, page.size).reshape(page.shaped)
            interleaved = np.moveaxis(samples, 0, -1).reshape(*self.stored_shape, -1)
            return _convert_samples(interleaved, page, self.max_value)


def list_tiff_pages(path: Path) -> list[ImagePage]:
    """List the planes in depth order, without thumbnails. Raises InputDeclinedError."""
    with _open_tiff(path) as tiff:
        _check_complete(tiff)
        all_series = _select_series(tiff.series)
        planes = [plane for series in all_series for plane in _list_planes(series)]
        limits.check_count(len(planes), limits.MAX_SECTIONS, "pages in the file")
        if len(all_series) > 1:
            planes.sort(key=lambda plane: plane[0].index)
        if len(planes) < (tiff.imagej_metadata or {}).get("images", 1):
            raise EOFError
        file_size = tiff.filehandle.size
        return [_describe_plane(path, *plane, len(planes), file_size) for plane in planes]


def _check_complete(tiff: TiffFile) -> None:
    """tifffile stops at a broken link between pages, which would shorten the stack silently."""
    limits.check_count(len(tiff.pages), limits.MAX_SECTIONS, "pages in the file")
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if struct.unpack(tiff.tiff.offsetformat, link) != (0,):
        raise EOFError


def _select_series(all_series: Any) -> list[TiffPageSeries]:
    """Drop thumbnails, whether or not NewSubfileType marks them, and transparency masks."""
    images = [
        series
        for series in all_series
        if not (series.keyframe.is_reduced or series.keyframe.is_mask)
    ]
    if not images:
        raise InputDeclinedError("The TIFF file holds only thumbnails or previews.")
    stacks = [series for series in images if _count_planes(series) > 1]
    # A generic series is only tifffile's grouping of pages by size and encoding.
    if len(stacks) > 1 and stacks[0].kind != "generic":
        raise InputDeclinedError(
            f"The TIFF file holds {len(stacks)} stacks. Save each as its own file."
        )
    full_area = max(map(_get_plane_area, stacks or images))
    return [
        series
        for series in images
        if _count_planes(series) > 1
        or _get_plane_area(series) * _MIN_THUMBNAIL_AREA_RATIO > full_area
    ]


def _get_plane_area(series: TiffPageSeries) -> int:
    return series.keyframe.imagelength * series.keyframe.imagewidth


def _count_planes(series: TiffPageSeries) -> int:
    return series.size // series.keyframe.size


def _list_planes(series: TiffPageSeries) -> list[tuple[TiffPage | TiffFrame, int | None]]:
    """Each plane's page, and its data offset if the planes share one directory."""
    plane_count = _count_planes(series)
    limits.check_count(plane_count, limits.MAX_SECTIONS, "pages in the file")
    keyframe, first_offset = series.keyframe, series.dataoffset
    planes: dict[int, tuple[TiffPage | TiffFrame, int | None]]
    if plane_count > len(series) and first_offset is not None:
        planes = {
            index: (keyframe, first_offset + index * keyframe.nbytes)
            for index in range(plane_count)
        }
    else:
        # The metadata of an OME-TIFF file also lists the planes that are in other files.
        planes = {index: (page, None) for index, page in enumerate(series) if page is not None}
    if len(planes) > 1:
        _check_axes(series, list(planes))
    return list(planes.values())


def _check_axes(series: TiffPageSeries, plane_indices: list[int]) -> None:
    """Raise InputDeclinedError unless the planes are consecutive along a single depth axis."""
    plane_count = _count_planes(series)
    axis_count = next(n for n in range(series.ndim + 1) if prod(series.shape[:n]) == plane_count)
    coordinates = list(product(*map(range, series.shape[:axis_count])))
    columns = zip(*(coordinates[index] for index in plane_indices), strict=True)
    axes = [
        (axis, values)
        for axis, column in zip(series.axes, columns, strict=False)
        if len(values := set(column)) > 1
    ]
    for axis, values in axes:
        if axis not in _DEPTH_AXES:
            name = _AXIS_NAMES.get(axis, "planes along an axis other than depth")
            raise InputDeclinedError(
                f"The TIFF file has {len(values)} {name} (axes {series.axes}). "
                "Save the reflectance channel of one stack alone, with its sections as Z slices."
            )
    if len(axes) > 1:
        raise InputDeclinedError(
            f"The TIFF file has shape {series.shape} and does not say which axis is depth and "
            "which is channel or time. Save one channel of one stack alone."
        )
    ((_, depth_indices),) = axes
    if max(depth_indices) - min(depth_indices) >= len(depth_indices):
        raise InputDeclinedError(
            "The TIFF file lacks some of the sections that its metadata lists."
        )


def _describe_plane(
    path: Path,
    frame: TiffPage | TiffFrame,
    data_offset: int | None,
    plane_count: int,
    file_size: int,
) -> TiffPlane:
    page = frame.keyframe
    assert page is not None
    is_palette = page.photometric == PHOTOMETRIC.PALETTE
    if page.dtype not in (np.uint8, np.uint16) or (page.bitspersample < 8 and not is_palette):
        raise InputDeclinedError("The image's samples are not 8-bit or 16-bit whole numbers.")
    if page.photometric not in _COLOR_SAMPLE_COUNTS or page.imagedepth > 1:
        raise InputDeclinedError("The TIFF image is not a grey, palette, RGB, YCbCr or CMYK plane.")
    if _COLOR_SAMPLE_COUNTS[page.photometric] == 1 and page.samplesperpixel > 1 + _has_alpha(page):
        raise InputDeclinedError(
            f"The TIFF file has {page.samplesperpixel} channels. "
            "Save the reflectance channel alone."
        )
    shape = int(page.imagelength), int(page.imagewidth)
    if not all(shape):
        raise ValueError("empty image")
    limits.check_image(*shape, page.nbytes // prod(shape), plane_count, file_size)
    is_8_bit = is_palette or page.photometric == PHOTOMETRIC.SEPARATED
    return TiffPlane(
        path=path,
        stored_shape=shape,
        max_value=255 if is_8_bit else 2**page.bitspersample - 1,
        orientation=int(page.tags.valueof("Orientation", 1)),
        lossy_method=JPEG_METHOD if page.compression in _JPEG_COMPRESSIONS else None,
        icc_profile=page.iccprofile if isinstance(page.iccprofile, bytes) else None,
        directory_offset=frame.offset,
        data_offset=data_offset,
    )


def _has_alpha(page: TiffPage) -> bool:
    return bool(page.extrasamples) and page.extrasamples[0] in _ALPHA_TYPES


def _convert_samples(interleaved: NDArray[Any], page: TiffPage, max_value: int) -> NDArray[Any]:
    """From (row, column, sample) as stored to grey or RGB."""
    sample_count = _COLOR_SAMPLE_COUNTS[page.photometric]
    samples = np.ascontiguousarray(
        interleaved[..., 0] if sample_count == 1 else interleaved[..., :sample_count]
    )
    match page.photometric:
        case PHOTOMETRIC.MINISWHITE:
            np.subtract(max_value, samples, out=samples)
        case PHOTOMETRIC.PALETTE:
            palette = np.asarray(page.colormap).T
            samples = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)[samples]
        case PHOTOMETRIC.YCBCR if page.compression not in _JPEG_COMPRESSIONS:
            samples = color_conversion.convert_ybr_to_rgb(samples, max_value)
        case PHOTOMETRIC.SEPARATED:
            inks = (samples >> (page.bitspersample - 8)).astype(np.uint8)
            image = Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes())
            samples = np.array(color_profiles.convert_cmyk_to_srgb(image, page.iccprofile))
    if _has_alpha(page):
        clear_transparent_pixels(samples, interleaved[..., sample_count], 2**page.bitspersample - 1)
    return samples


@contextmanager
def _open_tiff(path: Path) -> Iterator[TiffFile]:
    with path.open("rb") as file:
        try:
            with TiffFile(file, _multifile=False) as tiff:
                yield tiff
        except (
            *DECODING_ERRORS,
            ArithmeticError,
            AttributeError,
            KeyError,
            TypeError,
            StopIteration,
        ):
            # The cause names the file, and the name may be a patient's.
            raise InputDeclinedError(
                "A file is damaged: its TIFF data is truncated or invalid."
            ) from None
