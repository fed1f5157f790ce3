"""Arrays as JPEG and PNG responses."""

from http import HTTPStatus
from io import BytesIO
from typing import Any

import numpy as np
from fastapi import HTTPException, Response
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from models.images import Stack

MAX_SIDE_PX = 2048
_OVERLAY_BORDER_PX = 3
_OVERLAY_INTERIOR_ALPHA = 80
_HEAT_MAP_COLOURS = ((221, 240, 243), (8, 62, 72))
"""Of the minimum and the maximum. `.colour-bar` in console.css has the same gradient."""


def encode_section(stack: Stack, index: int) -> Response:
    """Encode the section at a 0-based index as JPEG. Raises HTTP 404 if it is out of range."""
    if not 0 <= index < len(stack.sections):
        raise HTTPException(HTTPStatus.NOT_FOUND)
    return encode_jpeg(stack.sections[index], stack.max_value)


def encode_jpeg(pixels: NDArray[Any], max_value: int = 255) -> Response:
    """Encode greyscale or RGB pixels from 0 to `max_value`, at a quality that keeps speckle."""
    if max_value != 255 or pixels.dtype != np.uint8:
        pixels = np.linspace(0, 255.5, max_value + 1).astype(np.uint8).take(pixels, mode="clip")
    return _encode_image(_limit_size(pixels), "jpeg", quality=92, subsampling=0)


def encode_overlay(mask: NDArray[np.bool_], colour: tuple[int, int, int]) -> Response:
    """Encode a (rows, columns) mask as a PNG that has `colour` where set, else is transparent.

    The interior of a wide region is translucent, so that it hides no other segment.
    """
    image = _limit_size(mask.view(np.uint8) * np.uint8(255))
    interior = image.filter(ImageFilter.BoxBlur(_OVERLAY_BORDER_PX)).point([0] * 255 + [255])
    image.paste(_OVERLAY_INTERIOR_ALPHA, mask=interior)
    image.putpalette(bytes(colour) * 256)
    return _encode_image(image, "png", transparency=bytes(range(256)), compress_level=1)


def encode_heat_map(values: NDArray[np.float32]) -> Response:
    """Encode (rows, columns) values as a PNG, from light (minimum) to dark. NaN is transparent."""
    is_measured = ~np.isnan(values)
    rgba = np.zeros((*values.shape, 4), np.uint8)
    if (measured := values[is_measured]).size:
        fractions = (measured - measured.min()) / (np.ptp(measured) or 1)
        light, dark = np.array([(*colour, 255) for colour in _HEAT_MAP_COLOURS])
        rgba[is_measured] = np.rint(light + fractions[:, None] * (dark - light))
    return encode_png(rgba)


def encode_png(pixels: NDArray[np.uint8]) -> Response:
    """Encode RGB or RGBA pixels at full size."""
    return _encode_image(Image.fromarray(pixels), "png", compress_level=1)


def _limit_size(pixels: NDArray[Any]) -> Image.Image:
    image = Image.fromarray(pixels)
    image.thumbnail((MAX_SIDE_PX, MAX_SIDE_PX), Image.Resampling.BOX)
    return image


def _encode_image(image: Image.Image, image_format: str, **options: Any) -> Response:
    buffer = BytesIO()
    image.save(buffer, image_format, **options)
    return Response(buffer.getvalue(), media_type=f"image/{image_format}")
