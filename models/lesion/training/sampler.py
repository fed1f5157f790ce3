"""Random views of the training photographs, resampled on the training device."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from models.dermoscopy.image_ops import Rgb, mask_to_uint8
from models.lesion.dataset import LesionExample, crop_lesion_free_skin
from models.lesion.inference import INPUT_SIZE_PX, find_bounding_box
from models.lesion.training.augmentation import augment_batch

_STORED_SIZE_PX = 384
"""All photographs are stored at one low resolution, so that it does not reveal their source."""
_SKIN_CROP_PROBABILITY = 0.08
_ZOOM_PROBABILITY = 0.4
_CROP_PROBABILITY = 0.12


class BatchSampler:
    """Draws whole fields, windows around the lesion, arbitrary crops and lesion-free skin."""

    def __init__(self, examples: Sequence[LesionExample], device: torch.device) -> None:
        skin_crops = [crop for crop in map(crop_lesion_free_skin, examples) if crop is not None]
        sources = [*examples, *skin_crops]
        self._example_count = len(examples)
        stacked = np.stack([_resize_with_mask(source) for source in sources])
        self._pixels = torch.from_numpy(stacked).permute(0, 3, 1, 2).contiguous().to(device)
        self._boxes = torch.tensor([_locate_lesion(source) for source in sources])

    def sample_batch(self, batch_size: int) -> tuple[Tensor, Tensor]:
        """Return augmented images (batch, 3, 224, 224) and masks (batch, 1, 224, 224) in [0, 1].

        Draws from torch's global generators.
        """
        indices = torch.randint(self._example_count, (batch_size,))
        if len(self._pixels) > self._example_count:
            crop_indices = torch.randint(self._example_count, len(self._pixels), (batch_size,))
            is_crop = torch.rand(batch_size) < _SKIN_CROP_PROBABILITY
            indices = torch.where(is_crop, crop_indices, indices)
        device = self._pixels.device
        transforms = self._sample_transforms(indices).to(device, non_blocking=True)
        side = 2 * INPUT_SIZE_PX  # supersampled, as an anti-aliasing filter
        grid = functional.affine_grid(transforms, [batch_size, 4, side, side], align_corners=False)
        pixels = self._pixels[indices.to(device, non_blocking=True)] / 255
        views = functional.grid_sample(pixels, grid, padding_mode="reflection", align_corners=False)
        views = functional.avg_pool2d(views, 2)
        return augment_batch(views[:, :3], views[:, 3:])

    def _sample_transforms(self, indices: Tensor) -> Tensor:
        """Return affine matrices (batch, 2, 3) from view to source coordinates, both in [-1, 1]."""
        count = len(indices)

        def sample_uniform(low: float, high: float, width: int = 1) -> Tensor:
            return torch.empty(count, width).uniform_(low, high)

        lesion_centre, lesion_extent = self._boxes[indices, :2], self._boxes[indices, 2:]
        mode = sample_uniform(0, 1)
        is_zoom, is_crop = mode < _ZOOM_PROBABILITY, mode > 1 - _CROP_PROBABILITY
        zoom_scale = (lesion_extent * sample_uniform(1.2, 2.8)).clamp(0.25, 1)
        scale = torch.where(is_zoom, zoom_scale, sample_uniform(0.75, 1.1))
        scale = torch.where(is_crop, sample_uniform(0.4, 0.8), scale)
        max_offset = (1 - scale).clamp(min=0.05)
        centre = torch.where(
            is_zoom,
            (lesion_centre + scale * sample_uniform(-0.2, 0.2, 2)).clamp(-max_offset, max_offset),
            max_offset * sample_uniform(-1, 1, 2),
        )
        # Tiling a skin crop by reflection restores the magnification of a whole photograph.
        is_tiled = (indices[:, None] >= self._example_count) & (sample_uniform(0, 1) < 0.5)
        scale = torch.where(is_tiled, sample_uniform(1, 3), scale)

        angle = math.pi / 2 * torch.randint(4, (count, 1))
        angle += sample_uniform(-math.pi / 4, math.pi / 4) * (sample_uniform(0, 1) < 0.5)
        rotation = torch.cat([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1)
        axis_scales = scale * sample_uniform(-0.12, 0.12, 2).exp()
        axis_scales *= torch.where(sample_uniform(0, 1, 2) < 0.5, -1, 1)
        return torch.cat([rotation.view(-1, 2, 2) * axis_scales[:, None], centre[..., None]], dim=2)


def _resize_with_mask(example: LesionExample) -> Rgb:
    channels = np.dstack([example.rgb, mask_to_uint8(example.mask)])
    size = (_STORED_SIZE_PX, _STORED_SIZE_PX)
    method = cv2.INTER_AREA if max(example.mask.shape) >= _STORED_SIZE_PX else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(channels, size, interpolation=method), np.uint8)


def _locate_lesion(example: LesionExample) -> tuple[float, float, float]:
    """Return the lesion's centre (x, y) in [-1, 1], and its extent as a fraction of the image."""
    if not example.mask.any():
        return 0.0, 0.0, 1.0
    rows, columns = find_bounding_box(example.mask)
    height, width = example.mask.shape
    return (
        (columns.start + columns.stop) / width - 1,
        (rows.start + rows.stop) / height - 1,
        max((columns.stop - columns.start) / width, (rows.stop - rows.start) / height),
    )
