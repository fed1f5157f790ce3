"""Batched augmentation. Images are (batch, 3, side, side) and masks (batch, 1, side, side)."""

import torch
from torch import Tensor
from torch.nn import functional

_BLACK_LEVEL = 0.02
"""Added before a logarithm or a division."""


def augment_batch(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Return randomly altered images and their masks. All values are in [0, 1]."""
    images = _recolour_lesions(images, masks)
    images, masks = _paste_second_lesions(images, masks)
    images = _add_curves(images)
    images = _vary_colour(images)
    images, masks = _add_field_stops(images, masks)
    return _vary_sharpness(images).clamp(0, 1), masks


def _sample_uniform(images: Tensor, low: float, high: float, channel_count: int = 1) -> Tensor:
    return images.new_empty(len(images), channel_count, 1, 1).uniform_(low, high)


def _sample_flags(images: Tensor, probability: float) -> Tensor:
    return images.new_empty(len(images), 1, 1, 1).bernoulli_(probability)


def _sample_smooth_noise(images: Tensor, cell_count: int) -> Tensor:
    noise = images.new_empty(len(images), 1, cell_count, cell_count).normal_()
    return functional.interpolate(noise, images.shape[2:], mode="bicubic")


def _sample_blood_absorbance(images: Tensor) -> Tensor:
    """Return relative absorbances of R, G and B with a mean of 1, from pink to violet."""
    red, blue = _sample_uniform(images, 0.1, 0.8), _sample_uniform(images, 0.6, 1)
    absorbance = torch.cat([red, torch.ones_like(red), blue], dim=1)
    return absorbance / absorbance.mean(1, keepdim=True)


def _blur(images: Tensor, factor: int) -> Tensor:
    reduced = functional.avg_pool2d(images, factor)
    return functional.interpolate(reduced, images.shape[2:], mode="bilinear")


def _compute_density(images: Tensor, masks: Tensor) -> Tensor:
    """Return the optical density relative to the lit skin outside the lesion."""
    weights = (1.001 - masks) * (images.mean(1, keepdim=True) + _BLACK_LEVEL) ** 2
    skin = (images * weights).sum((2, 3), keepdim=True) / weights.sum((2, 3), keepdim=True)
    return ((skin + _BLACK_LEVEL) / (images + _BLACK_LEVEL)).log()


def _recolour_lesions(images: Tensor, masks: Tensor) -> Tensor:
    """Turn melanin into the colour of blood: the training set has few pink or vascular lesions."""
    density = _compute_density(images, masks)
    blood_density = density.mean(1, keepdim=True) * _sample_blood_absorbance(images)
    altered = density.lerp(blood_density, _sample_uniform(images, 0.5, 1))
    altered = altered * _sample_uniform(images, 0.45, 1.15)
    # The region extends well beyond the mask, so that its edge does not reveal the outline.
    region = functional.max_pool2d(functional.avg_pool2d(masks, 16), 3, stride=1, padding=1)
    region = functional.interpolate(region, images.shape[2:], mode="bilinear")
    change = (density - altered) * region * _sample_flags(images, 0.25)
    return ((images + _BLACK_LEVEL) * change.exp() - _BLACK_LEVEL).clamp(0, 1)


def _paste_second_lesions(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Add the previous sample's lesion at half size, so that the network finds more than one."""
    side = images.shape[2]
    border = torch.cat([masks[:, :, :: side - 1], masks[..., :: side - 1].mT], dim=2)
    is_whole = border.amax((2, 3), keepdim=True) == 0
    donors = torch.cat([_compute_density(images, masks) * _blur(masks, 8), masks], dim=1)
    donors = functional.avg_pool2d(donors * is_whole * _sample_flags(images, 0.08), 2).roll(1, 0)
    left, top = (side // 2 * torch.randint(2, (2,))).tolist()
    donors = functional.pad(donors, (left, side // 2 - left, top, side // 2 - top))
    return (images * (-donors[:, :3]).exp()).clamp(0, 1), torch.maximum(masks, donors[:, 3:])


def _add_curves(images: Tensor) -> Tensor:
    """Add hairs and vessels, as the zero level sets of smooth noise."""
    for cell_count, absorbance in (
        (5, _sample_uniform(images, 0.3, 1.6)),
        (14, _sample_uniform(images, 0.1, 0.4) * _sample_blood_absorbance(images)),
    ):
        noise = _sample_smooth_noise(images, cell_count)
        distance_px = noise / (torch.hypot(*torch.gradient(noise, dim=(2, 3))) + 1e-4)
        curves = (-((distance_px / _sample_uniform(images, 0.4, 1.1)) ** 2)).exp()
        curves = curves * (_sample_smooth_noise(images, 6) + 0.5).clamp(0, 1)
        images = images * (-curves * absorbance * _sample_flags(images, 0.15)).exp()
    return images


def _vary_colour(images: Tensor) -> Tensor:
    """Vary shading, diffuse redness, white balance, exposure, gamma, contrast and saturation."""
    strength = _sample_flags(images, 0.85)
    shading = _sample_smooth_noise(images, 3) * _sample_uniform(images, 0, 0.1)
    redness = _sample_smooth_noise(images, 6) * _sample_uniform(images, -0.06, 0.06).clamp(min=0)
    gain = _sample_uniform(images, -0.12, 0.12, 3) + _sample_uniform(images, -0.35, 0.2)
    log_gain = gain + shading + redness * _sample_blood_absorbance(images)
    images = (images * (strength * log_gain).exp()).clamp(0, 1)
    images = images ** (strength * _sample_uniform(images, -0.3, 0.3)).exp()
    for axes in ((2, 3), (1,)):
        factor = (strength * _sample_uniform(images, -0.35, 0.35)).exp()
        images = images.mean(axes, keepdim=True).lerp(images, factor)
    return images


def _add_field_stops(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Black out all but a disc, as a dermatoscope's tube does."""
    coordinates = torch.linspace(-1, 1, images.shape[2], device=images.device)
    radius = torch.hypot(coordinates[:, None] * _sample_uniform(images, 0.75, 1), coordinates)
    inside = (_sample_uniform(images, 0.95, 1.3) - radius) / _sample_uniform(images, 0.005, 0.05)
    transmission = 1 - _sample_flags(images, 0.12) * (1 - inside.sigmoid())
    return images * transmission, masks * (transmission > 0.3)


def _vary_sharpness(images: Tensor) -> Tensor:
    blur_weight = _sample_uniform(images, -0.7, 1) * _sample_flags(images, 0.5)
    noise = torch.randn_like(images) * _sample_uniform(images, -0.015, 0.015).clamp(min=0)
    return images.lerp(_blur(images, 2), blur_weight) + noise
