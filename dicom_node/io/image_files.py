"""Non-DICOM image files. Pillow decodes every format but TIFF, which is in `tiff_pages`."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pi_heif  # type: ignore[import-untyped]
from numpy.typing import NDArray
from PIL import ExifTags, Image

from dicom_node.io import color_profiles, limits
from dicom_node.io.codestreams import DECODING_ERRORS
from dicom_node.io.image_pages import JPEG_METHOD, ImagePage, clear_transparent_pixels
from models.errors import InputDeclinedError

_SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".jfi", ".jif", ".pjpeg", ".pjp", ".mpo"),
    "PNG": (".png",),
    "BMP": (".bmp", ".dib"),
    "WEBP": (".webp",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif", ".hif"),
    "GIF": (".gif",),
    "JPEG2000": (".jp2", ".j2k"),
    "PPM": (".pgm", ".ppm", ".pnm"),
}
IMAGE_SUFFIXES = frozenset({".tif", ".tiff"}.union(*_SUFFIXES_BY_FORMAT.values()))
FORMAT_NAMES = "JPEG, PNG, TIFF, BMP, HEIC, AVIF, WebP, GIF, JPEG 2000 or PNM"

_LOSSY_METHODS = {
    "JPEG": JPEG_METHOD,
    "MPO": JPEG_METHOD,
    "HEIF": "ISO_23008_2",
    "JPEG2000": "ISO_15444_1",
    "AVIF": "AV1",
    "WEBP": "VP8",
}
"""The formats that may have discarded information."""
_CICP_PATTERNS = {
    "AVIF": re.compile(rb"colrnclx\0(.)\0(.)", re.DOTALL),
    "PNG": re.compile(rb"\0\0\0\x04cICP(.)(.)", re.DOTALL),
}
"""The box or chunk with the primaries and the transfer function, which Pillow does not expose."""
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_PREFIX_BYTES = 4096
_BAND_ROWS = 128
_SRGB_GAMMA = 2.2
_ADOBE_RGB_INTEROPERABILITY_INDEX = "R03"

pi_heif.register_heif_opener()


@dataclass(frozen=True, kw_only=True)
class PillowPage(ImagePage):
    """The single image of a file that Pillow decodes."""

    def decode_samples(self, factor: int) -> NDArray[Any]:
        with _open_image(self.path) as image:
            image.draft(None, (max(image.width // factor, 1), max(image.height // factor, 1)))
            return _convert_to_array(image, self.icc_profile)


def list_pages(path: Path) -> list[ImagePage]:
    """List a file's images without decoding them. Raises InputDeclinedError.

    The content determines the format, not the suffix.
    """
    with path.open("rb") as file:
        prefix = file.read(_PREFIX_BYTES)
    if prefix.startswith(_TIFF_SIGNATURES):
        from dicom_node.io.tiff_pages import list_tiff_pages  # tifffile is slow to import

        return list_tiff_pages(path)
    with _open_image(path) as image:
        return [_describe_page(path, image, prefix)]


def read_exif(image: Image.Image) -> tuple[int, bool]:
    """Return the orientation, and whether the camera declares Adobe RGB without a profile.

    Malformed EXIF counts as absent, as in viewers.
    """
    orientation = 1
    try:
        exif = Image.Image.getexif(image)  # PNG's own getexif() would decode the image
        orientation = int(exif.get(ExifTags.Base.Orientation, 1))
        if ExifTags.IFD.Interop not in exif.get_ifd(ExifTags.IFD.Exif):
            return orientation, False
        index = exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex)
    except (*DECODING_ERRORS, KeyError, TypeError):
        return orientation, False
    return orientation, index == _ADOBE_RGB_INTEROPERABILITY_INDEX


def _describe_page(path: Path, image: Image.Image, prefix: bytes) -> ImagePage:
    # A camera's JPEG may hold previews as further frames.
    if image.format != "MPO" and (frame_count := getattr(image, "n_frames", 1)) > 1:
        raise InputDeclinedError(
            f"The {image.format} file is an animation or a sequence of {frame_count} images. "
            "Save each image as its own file, or a stack as TIFF."
        )
    if image.mode in ("1", "I", "F"):
        raise InputDeclinedError("The image's samples are not 8-bit or 16-bit whole numbers.")
    if len(set(image.info.get("pixel_aspect_ratio", ()))) > 1:
        raise InputDeclinedError(
            "The image's pixel aspect ratio is not 1:1, so shapes are distorted."
        )
    is_16_bit = image.mode.startswith("I;16")
    columns, rows = image.size
    limits.check_image(
        rows, columns, len(image.getbands()) * (1 + is_16_bit), 1, path.stat().st_size
    )
    orientation, is_adobe_rgb = read_exif(image)
    is_lossless_webp = image.format == "WEBP" and b"VP8L" in prefix
    return PillowPage(
        path=path,
        stored_shape=(rows, columns),
        max_value=65535 if is_16_bit else 255,
        orientation=orientation,
        lossy_method=None if is_lossless_webp else _LOSSY_METHODS.get(image.format or ""),
        icc_profile=_read_profile(image, prefix, is_adobe_rgb),
    )


def _read_profile(image: Image.Image, prefix: bytes, is_adobe_rgb: bool) -> bytes | None:
    """The embedded ICC profile, else one for the colour space that the file declares."""
    info = image.info
    if profile := info.get("icc_profile"):
        return bytes(profile)
    if nclx := info.get("nclx_profile"):
        return color_profiles.get_cicp_profile(
            nclx["color_primaries"], nclx["transfer_characteristics"]
        )
    pattern = _CICP_PATTERNS.get(image.format or "")
    if pattern and (match := pattern.search(prefix)):
        return color_profiles.get_cicp_profile(*map(ord, match.groups()))
    if is_adobe_rgb:
        return color_profiles.get_named_profile("ADOBERGB")
    if image.format == "PNG" and "srgb" not in info and info.get("gamma"):
        gamma = 1 / info["gamma"]
        return color_profiles.build_profile(
            info.get("chromaticity", color_profiles.SRGB_CHROMATICITY),
            None if round(gamma, 1) == _SRGB_GAMMA else gamma,  # writers mean sRGB by 2.2
        )
    return None


def _convert_to_array(image: Image.Image, profile: bytes | None) -> NDArray[Any]:
    """Grey or RGB. Copied in bands, as Pillow would hold a whole mosaic three times over."""
    image.load()
    is_16_bit = image.mode.startswith("I;16")
    mode = image.mode if is_16_bit or image.mode == "L" else "RGB"
    shape = (image.height, image.width, 3) if mode == "RGB" else (image.height, image.width)
    samples = np.empty(shape, np.uint16 if is_16_bit else np.uint8)
    for top in range(0, image.height, _BAND_ROWS):
        band = image.crop((0, top, image.width, min(top + _BAND_ROWS, image.height)))
        target = samples[top : top + _BAND_ROWS]
        alpha = None
        if band.mode == "CMYK":
            band = color_profiles.convert_cmyk_to_srgb(band, profile)
        elif band.has_transparency_data and not is_16_bit:
            band = band.convert("RGBA")
            alpha = np.asarray(band.getchannel("A"))
        target[:] = band if band.mode == mode else band.convert(mode)
        if alpha is not None:
            clear_transparent_pixels(target, alpha, 255)
    return samples


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    with path.open("rb") as file:
        try:
            with Image.open(file, formats=list(_SUFFIXES_BY_FORMAT)) as image:
                yield image
        except (*DECODING_ERRORS, KeyError, TypeError):
            # The cause names the file, and the name may be a patient's.
            raise InputDeclinedError(f"A file is damaged, or is not {FORMAT_NAMES}.") from None
