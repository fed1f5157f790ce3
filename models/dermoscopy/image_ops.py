"""Array type aliases, and typed wrappers of OpenCV operations."""

from typing import cast

import cv2
import numpy as np
from numpy.typing import NDArray
from skimage.morphology import disk

Rgb = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Floats = NDArray[np.float32]
Shape = tuple[int, int]
"""(rows, columns)."""


def blur_image[Pixels: (Rgb, Floats)](image: Pixels, sigma_px: float) -> Pixels:
    """Apply a Gaussian filter with reflected borders."""
    return cast(Pixels, cv2.GaussianBlur(image, (0, 0), sigma_px, borderType=cv2.BORDER_REFLECT))


def resize_image[Pixels: (Rgb, Floats)](image: Pixels, shape: Shape) -> Pixels:
    """Resize to `shape`: area averaging to downsample, bicubic interpolation to upsample."""
    if image.shape[:2] == shape:
        return image
    method = cv2.INTER_AREA if shape[0] < image.shape[0] else cv2.INTER_CUBIC
    return cast(Pixels, cv2.resize(image, shape[::-1], interpolation=method))


def resize_bilinear[Pixels: (Rgb, Floats)](image: Pixels, shape: Shape) -> Pixels:
    """Resize to `shape` with bilinear interpolation, which suffices for smooth images."""
    return cast(Pixels, cv2.resize(image, shape[::-1], interpolation=cv2.INTER_LINEAR))


def mask_to_uint8(mask: Mask) -> NDArray[np.uint8]:
    """Convert False to 0 and True to 255."""
    return mask.astype(np.uint8) * np.uint8(255)


def resize_and_threshold(image: NDArray[np.uint8], shape: Shape) -> Mask:
    """Resize an 8-bit image to `shape`, then threshold at 127. This keeps contours smooth."""
    return resize_image(image, shape) > 127


def resize_mask(mask: Mask, shape: Shape) -> Mask:
    """Resize a boolean mask to `shape`."""
    return mask if mask.shape == shape else resize_and_threshold(mask_to_uint8(mask), shape)


def make_disc_kernel(radius_px: int) -> NDArray[np.uint8]:
    """Return a structuring element of shape (2 * radius_px + 1, 2 * radius_px + 1)."""
    return np.asarray(disk(radius_px, strict_radius=False), np.uint8)  # type: ignore[no-untyped-call]


def dilate_mask(mask: Mask, radius_px: int) -> Mask:
    """Dilate `mask` with a disc of radius `radius_px`."""
    return cv2.dilate(mask.astype(np.uint8), make_disc_kernel(radius_px)) > 0


def label_components(mask: Mask) -> NDArray[np.int32]:
    """Label the 8-connected components of `mask` from 1; the background is 0."""
    return np.asarray(cv2.connectedComponents(mask.astype(np.uint8))[1], np.int32)


def get_shape(image: NDArray[np.generic]) -> Shape:
    """Return (rows, columns), without the channel axis."""
    return image.shape[0], image.shape[1]


def compress_jpeg(rgb: Rgb, quality: int) -> Rgb:
    """Encode and decode `rgb` as JPEG with `quality` from 0 to 100."""
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB), np.uint8)
