"""Simulated cameras, for RGB batches of shape (count, 3, side, side) and range 0 to 255."""

from functools import cache
from io import BytesIO

import numpy as np
import torch
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile
from scipy.fft import dct
from torch import Tensor
from torch.nn import functional

from models.vessels.synthesis.batch_random import BatchRandom
from models.vessels.synthesis.tensor_ops import blur_batch, mix_channels, resize_batch

_RGB_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.1687, -0.3313, 0.5], [0.5, -0.4187, -0.0813]])
_MACROBLOCK_PX = 16


def simulate_camera(random: BatchRandom, skin: Tensor) -> Tensor:
    """Apply random optics, colour rendering, noise, resolution and compression.

    A quarter of the patches keep the optics and colours of their background.
    """
    rendered = _render_colours(random, _simulate_optics(random, skin))
    rgb = skin.lerp(rendered, random.sample_bernoulli(0.75)).clamp(0, 255)
    side_px = rgb.shape[-1]
    # Sources smaller than the working size are compressed first, and then upsampled.
    low_px = _MACROBLOCK_PX * round(side_px * random.rng.uniform(0.48, 0.8) / _MACROBLOCK_PX)
    low = resize_batch(simulate_jpeg(random, resize_batch(rgb, low_px), (80, 98)), side_px)
    rgb = rgb.lerp(simulate_jpeg(random, rgb, (75, 99)), random.sample_bernoulli(0.8))
    return rgb.lerp(low, random.sample_bernoulli(0.25)).clamp(0, 255).round()


def simulate_second_view(random: BatchRandom, rgb: Tensor) -> Tensor:
    """Apply the small changes of exposure, focus and compression between two views of a lesion."""
    gains = (random.sample_normal(0.05) + random.sample_normal(0.025, 3)).exp()
    changed = blur_batch(rgb * gains, random.sample_uniform(0.3, 0.8, 0.3)).clamp(0, 255)
    changed = simulate_jpeg(random, changed, (82, 96))
    return rgb.lerp(changed, random.sample_bernoulli(0.5)).clamp(0, 255).round()


def simulate_jpeg(random: BatchRandom, rgb: Tensor, qualities: tuple[int, int]) -> Tensor:
    """Apply 4:2:0 subsampling and DCT quantisation, at a random quality of at least 50.

    The side of `rgb` must be a multiple of 16.
    """
    to_ycbcr, to_rgb, basis, tables = _load_jpeg_constants(rgb.shape[-1], rgb.device)
    step_scale = 2 - random.sample_uniform(*qualities) / 50

    def quantise_planes(planes: Tensor, table: Tensor) -> Tensor:
        side_px = planes.shape[-1]
        transform = basis[:side_px, :side_px]
        steps = (table[:side_px, :side_px] * step_scale).round().clamp(min=1)
        return (
            transform.T @ ((transform @ planes @ transform.T / steps).round() * steps) @ transform
        )

    ycbcr = mix_channels(rgb - 128, to_ycbcr)
    chroma = quantise_planes(functional.avg_pool2d(ycbcr[:, 1:], 2), tables[1])
    planes = [quantise_planes(ycbcr[:, :1], tables[0]), resize_batch(chroma, rgb.shape[-1])]
    return mix_channels(torch.cat(planes, 1), to_rgb) + 128


def _simulate_optics(random: BatchRandom, skin: Tensor) -> Tensor:
    """Apply chromatic aberration, which gives dark lines a red edge, then blur and sharpening."""
    aberration = random.sample_bernoulli(0.25)
    for axis in (-1, -2):
        gradient = (skin.roll(1, axis) - skin.roll(-1, axis)) / 2
        skin = skin + gradient * (aberration * random.sample_normal(0.3, 3))
    skin = blur_batch(skin, random.sample_uniform(0.4, 1.2, 0.3))
    return skin + random.sample_uniform(0.3, 1.2, 0.25) * (skin - blur_batch(skin, 1.3))


def _render_colours(random: BatchRandom, skin: Tensor) -> Tensor:
    """Apply saturation, white balance, highlight compression, black level, noise and gamma."""
    rng, count = random.rng, random.count
    saturation = np.exp(rng.uniform(np.log(0.72), np.log(1.55), (count, 1, 1)))
    crosstalk = rng.normal(0, 0.04, (count, 3, 3))
    mixing = saturation * np.eye(3) + (1 - saturation) * _RGB_TO_YCBCR[0]
    mixing += crosstalk - crosstalk.mean(axis=2, keepdims=True)
    mixing *= np.exp(rng.normal(-0.03, 0.1, (count, 1, 1)) + rng.normal(0, 0.055, (count, 3, 1)))
    skin = mix_channels(skin, random.to_tensor(mixing).view(count, 3, 3)).clamp(min=0)

    # A saturated red channel gives brown hair the hue of blood.
    level = skin[:, :1].mean((2, 3), keepdim=True).clamp(min=150)
    exposed = skin * (random.sample_uniform(0.85, 1.15) / level)
    skin = skin.lerp(255 * exposed / (1 + exposed**8) ** 0.125, random.sample_bernoulli(0.15))
    black_level = random.sample_uniform(0, 40, 0.2)
    skin = (skin - black_level) * (255 / (255 - black_level))
    noise = blur_batch(
        random.sample_white_noise(3, skin.shape[-1]), random.sample_uniform(0.3, 0.9)
    )
    skin = skin + noise * random.sample_uniform(0.5, 4, 0.4)
    return 255 * (skin / 255).clamp(0, 1) ** random.sample_log_uniform(0.8, 1.3)


@cache
def _load_jpeg_constants(side_px: int, device: torch.device) -> tuple[Tensor, ...]:
    """Return both colour matrices, a block-diagonal DCT and the tiled tables of quality 50."""
    Image.new("RGB", (8, 8)).save(buffer := BytesIO(), "JPEG", quality=50)
    tables = np.reshape(
        list(JpegImageFile(BytesIO(buffer.getvalue())).quantization.values()), (2, 8, 8)
    )
    block_count = side_px // 8
    arrays = (
        _RGB_TO_YCBCR,
        np.linalg.inv(_RGB_TO_YCBCR),
        np.kron(np.eye(block_count), dct(np.eye(8), axis=0, norm="ortho")),
        np.tile(tables, (block_count, block_count)),
    )
    return tuple(torch.tensor(array, dtype=torch.float32, device=device) for array in arrays)
