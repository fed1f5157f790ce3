"""ICC profiles, and conversion to sRGB, which is the colour space of the models."""

import io
from functools import cache, lru_cache

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from models.errors import InputDeclinedError

_D65 = (0.3127, 0.3290)
_SRGB_PRIMARIES = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06)
SRGB_CHROMATICITY = (*_D65, *_SRGB_PRIMARIES)
"""CIE x and y of white, red, green and blue."""
_ROMM_CHROMATICITY = (0.3457, 0.3585, 0.7347, 0.2653, 0.1596, 0.8404, 0.0366, 0.0001)

_CICP_UNSPECIFIED = 2
_CICP_PRIMARIES = {
    1: _SRGB_PRIMARIES,
    _CICP_UNSPECIFIED: _SRGB_PRIMARIES,
    5: (0.64, 0.33, 0.29, 0.60, 0.15, 0.06),
    6: (0.63, 0.34, 0.31, 0.595, 0.155, 0.07),
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046),
    12: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06),
}
"""ITU-T H.273 table 2."""
_CICP_SDR_TRANSFERS = (1, _CICP_UNSPECIFIED, 6, 13, 14, 15)
"""ITU-T H.273 table 3: those that viewers display with the sRGB curve."""
_MAX_SRGB_ERROR = 1
"""In 8-bit levels. Vendors' sRGB profiles differ from one another by rounding."""
_BAND_ROW_COUNT = 256


@lru_cache(maxsize=8)
def build_profile(chromaticity: tuple[float, ...], gamma: float | None = None) -> bytes:
    """Build an RGB profile from CIE coordinates. Without `gamma`, the curve is that of sRGB."""
    return imagecodecs.cms_profile(
        "rgb",
        whitepoint=chromaticity[:2],
        primaries=chromaticity[2:],
        gamma=gamma,
        transferfunction=None if gamma else "srgb",
    )


@cache
def get_named_profile(color_space: str) -> bytes | None:
    """Return the profile for a Color Space term (PS3.3 C.11.15.1.2), or None for sRGB."""
    match color_space.replace(" ", "").replace("_", ""):
        case "ADOBERGB":
            return imagecodecs.cms_profile("adobergb")
        case "DISPLAYP3":
            return imagecodecs.cms_profile("displayp3")
        case "ROMMRGB":
            return build_profile(_ROMM_CHROMATICITY, 1.8)
        case "" | "RGB" | "SRGB":
            return None
    raise InputDeclinedError(
        "The image has no ICC profile, and its Color Space is not "
        "SRGB, ADOBERGB, ROMMRGB or DISPLAYP3."
    )


def get_cicp_profile(primaries: int, transfer: int) -> bytes | None:
    """Return the profile for the H.273 code points of an image file, or None for sRGB."""
    if primaries not in _CICP_PRIMARIES or transfer not in _CICP_SDR_TRANSFERS:
        raise InputDeclinedError(
            f"The image is HDR or in an unsupported colour space (CICP primaries {primaries}, "
            f"transfer characteristics {transfer}). Export it as sRGB."
        )
    chromaticity = (*_D65, *_CICP_PRIMARIES[primaries])
    return None if chromaticity == SRGB_CHROMATICITY else build_profile(chromaticity)


def needs_conversion(profile: bytes | None) -> bool:
    """Return whether `profile` differs from sRGB. Raises InputDeclinedError."""
    return profile is not None and _get_transform(profile, "RGB") is not None


def convert_to_srgb(rgb: NDArray[np.uint8], profile: bytes | None) -> NDArray[np.uint8]:
    """Convert `rgb`; return it as is if `profile` is None or sRGB. Raises InputDeclinedError."""
    transform = _get_transform(profile, "RGB") if profile else None
    if transform is None:
        return rgb
    converted = np.empty_like(rgb)
    for top in range(0, len(rgb), _BAND_ROW_COUNT):
        band = slice(top, top + _BAND_ROW_COUNT)
        converted[band] = np.asarray(transform.apply(Image.fromarray(rgb[band])))
    return converted


def convert_cmyk_to_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    """Convert with `profile`, or with Pillow's default formula if there is none."""
    transform = _get_transform(profile, "CMYK") if profile else None
    return transform.apply(image) if transform else image.convert("RGB")


@lru_cache(maxsize=8)
def _get_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB, and for a profile of another mode, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if source.profile.xcolor_space.strip() != mode:
            return None
        transform = ImageCms.buildTransform(
            source,
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            ImageCms.Intent.RELATIVE_COLORIMETRIC,
            ImageCms.Flags.BLACKPOINTCOMPENSATION | ImageCms.Flags.NOCACHE,  # NOCACHE: thread-safe
        )
    except OSError, ValueError, ImageCms.PyCMSError:
        raise InputDeclinedError(
            "The image's ICC profile is damaged, so its colours are unknown."
        ) from None
    return None if mode == "RGB" and _is_identity(transform) else transform


def _is_identity(transform: ImageCms.ImageCmsTransform) -> bool:
    lattice = (np.indices((16, 16, 16)).reshape(3, 64, 64).T * 17).astype(np.uint8)
    converted = np.asarray(transform.apply(Image.fromarray(lattice)), np.int16)
    # A saturated colour's weakest channel magnifies rounding, so the maximum would be too strict.
    return bool(np.percentile(np.abs(converted - lattice), 95) <= _MAX_SRGB_ERROR)
