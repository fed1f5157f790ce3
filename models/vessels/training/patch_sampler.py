"""Random training patches from annotated photographs."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from models.dermoscopy.features import compute_features
from models.dermoscopy.field_of_view import find_visible_skin
from models.dermoscopy.image_ops import (
    Floats,
    Rgb,
    get_shape,
    mask_to_uint8,
    resize_image,
    resize_mask,
)
from models.dermoscopy.preparation import resize_to_working_size
from models.errors import DermnodeError
from models.vessels.synthesis.compositing import to_uint8
from models.vessels.training.batch import TrainingBatch
from models.vessels.training.config import TrainingConfig
from models.vessels.training.dataset import AnnotatedPhotograph

_VESSEL_CENTRED_FRACTION = 0.75
"""The remaining patches are sampled uniformly from the annotated region."""
_CONTEXT_PX = 16
"""The margin with which features are computed, to approximate those of the whole image."""
_CENTRE_COUNT = 4000


@dataclass(frozen=True)
class _Source:
    rgb: Rgb
    coverage: NDArray[np.uint8]
    """The vessel fraction of each pixel, from 0 to 255."""
    valid_mask: NDArray[np.uint8]
    """255 where the annotation is complete."""
    centres: NDArray[np.intp]


class AnnotatedPatchSampler:
    """Samples augmented patches. Raises DermnodeError if no example has a vessel."""

    def __init__(
        self, examples: Sequence[AnnotatedPhotograph], config: TrainingConfig, device: torch.device
    ) -> None:
        self._device = device
        self._config = config
        self._side_px = config.architecture.patch_px
        rng = np.random.default_rng(config.seed)
        sources = (self._prepare_source(rng, example) for example in examples)
        self._sources = [source for source in sources if source]
        if not any(source.coverage[source.valid_mask > 0].any() for source in self._sources):
            raise DermnodeError("the training images' masks show no vessels")

    def sample_batch(self, rng: Generator) -> TrainingBatch:
        """Return `batch_size` patches, determined by `rng` alone."""
        patches = np.stack([self._sample_patch(rng) for _ in range(self._config.batch_size)])
        planes = torch.from_numpy(patches).to(self._device)
        return TrainingBatch(planes[:, :-2], planes[:, -2:-1], planes[:, -1:])

    def sample_features(self) -> Floats:
        """Return the features of one fixed patch, of shape (channels, rows, columns)."""
        return self._sample_patch(np.random.default_rng(0))[:-2]

    def _prepare_source(self, rng: Generator, example: AnnotatedPhotograph) -> _Source | None:
        preprocessing = self._config.preprocessing
        rgb = resize_to_working_size(example.rgb)
        shape = get_shape(rgb)
        if min(shape) < self._side_px:
            raise DermnodeError(
                f"an image's short side is {min(shape)} px at the working size; "
                f"training needs {self._side_px} px"
            )
        coverage = resize_image(mask_to_uint8(example.mask), shape)
        valid_mask = resize_mask(example.annotated_region, shape) & preprocessing.get_search_mask(
            find_visible_skin(rgb)
        )
        valid_pixels, vessels = np.argwhere(valid_mask), np.argwhere(valid_mask & (coverage > 127))
        if not len(valid_pixels):
            return None
        vessel_count = round(_VESSEL_CENTRED_FRACTION * _CENTRE_COUNT) if len(vessels) else 0
        centres = np.vstack(
            [
                rng.choice(vessels, vessel_count),
                rng.choice(valid_pixels, _CENTRE_COUNT - vessel_count),
            ]
        )
        return _Source(
            preprocessing.inpaint_artefacts(rgb), coverage, mask_to_uint8(valid_mask), centres
        )

    def _sample_patch(self, rng: Generator) -> Floats:
        """Return features, ground truth and weight, with random rotation, scale and colour."""
        source = self._sources[rng.integers(len(self._sources))]
        row, column = source.centres[rng.integers(len(source.centres))].tolist()
        side_px = self._side_px + 2 * _CONTEXT_PX
        angle, zoom = rng.uniform(0, 360), np.exp(rng.normal(0, 0.12))
        transform = cv2.getRotationMatrix2D((column, row), angle, zoom)
        transform[:, 2] += side_px // 2 - column, side_px // 2 - row

        def warp_patch(image: NDArray[np.uint8], method: int) -> Floats:
            patch = cv2.warpAffine(
                image, transform, (side_px, side_px), None, method, cv2.BORDER_REFLECT
            )
            return np.asarray(patch, np.float32) / np.float32(255)

        gains = np.exp(rng.normal(0, 0.12) + rng.normal(0, 0.08, 3)).astype(np.float32)
        gamma = np.float32(np.exp(rng.normal(0, 0.15)))
        augmented = to_uint8(255 * gains * warp_patch(source.rgb, cv2.INTER_CUBIC) ** gamma)
        inner = np.s_[..., _CONTEXT_PX:-_CONTEXT_PX, _CONTEXT_PX:-_CONTEXT_PX]
        planes = [
            *compute_features(augmented, self._config.preprocessing.normalise),
            warp_patch(source.coverage, cv2.INTER_CUBIC),
            warp_patch(source.valid_mask, cv2.INTER_NEAREST),
        ]
        return np.stack(planes)[inner][..., :: rng.choice([-1, 1])]
