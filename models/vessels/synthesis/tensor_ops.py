"""Image operations on batches of shape (count, channels, side, side), on any torch device."""

from functools import cache, reduce

import torch
from torch import Tensor
from torch.nn import functional

from models.dermoscopy import features


def blur_batch(images: Tensor, sigma_px: Tensor | float) -> Tensor:
    """Apply a Gaussian filter. `sigma_px` broadcasts to (count, channels, 1, 1), and may be 0."""
    positions = torch.arange(images.shape[-1], device=images.device)
    exponents = -0.5 * ((positions[:, None] - positions) / (sigma_px + 1e-3)) ** 2
    # The lower bound avoids subnormal numbers, which are slow on CPUs.
    weights = exponents.clamp(min=-30).softmax(-1)
    return weights @ images @ weights.mT


def resize_batch(images: Tensor, side_px: int) -> Tensor:
    """Resize to `side_px`: bicubic to upsample, and with antialiasing to downsample.

    Matrix products are used because torch's own bicubic kernel is slow for large batches.
    """
    weights = _build_resizing_matrix(images.shape[-1], side_px, images.device)
    return weights @ images @ weights.T


def mix_channels(images: Tensor, matrix: Tensor) -> Tensor:
    """Multiply each pixel's channels by `matrix`, of shape (3, 3) or (count, 3, 3)."""
    return (matrix[..., None, None] * images[:, None]).sum(2)


def compute_batch_features(rgb: Tensor) -> Tensor:
    """Compute `features.compute_features(rgb, normalise=True)` for values from 0 to 255."""
    matrix, detail_gain, detail_blur_px, mean_gain = _load_feature_constants(rgb.device)
    opponents = mix_channels(((rgb + features.LOG_OFFSET) / features.LOG_REFERENCE).log(), matrix)
    mean = blur_batch(opponents, features.LOCAL_MEAN_BLUR_PX)
    detail = (blur_batch(opponents, detail_blur_px) - mean) * detail_gain
    return torch.cat([detail / (1 + 0.5 * detail.abs()).sqrt(), mean * mean_gain], 1)


def dilate_batch(masks: Tensor, radius_px: int) -> Tensor:
    """Return the maximum of non-negative `masks` over a square of side 2 * radius_px + 1."""
    side_px = masks.shape[-1]
    masks = functional.pad(masks, [radius_px] * 4)
    for axis in (-1, -2):
        shifted = (masks.narrow(axis, start, side_px) for start in range(2 * radius_px + 1))
        masks = reduce(torch.maximum, shifted)
    return masks


@cache
def _build_resizing_matrix(source_px: int, side_px: int, device: torch.device) -> Tensor:
    identity = torch.eye(source_px)[None, None]
    size, antialias = (side_px, source_px), side_px < source_px
    weights = functional.interpolate(identity, size, mode="bicubic", antialias=antialias)
    return weights[0, 0].to(device)


@cache
def _load_feature_constants(device: torch.device) -> tuple[Tensor, ...]:
    per_channel = (features.DETAIL_GAIN, features.DETAIL_BLUR_PX, features.LOCAL_MEAN_GAIN)
    return (
        torch.tensor(features.OPPONENT_MATRIX, device=device),
        *torch.tensor(per_channel, device=device)[..., None, None],
    )
