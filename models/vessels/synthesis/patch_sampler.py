"""Random training patches: real skin, drawn vessels and distractors, and a simulated camera.

Shapes are drawn once, as tiles. Warping, compositing and augmentation run on the training device.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from models.dermoscopy.image_ops import get_shape
from models.vessels.shapes import SHAPE_STRIDE_PX, VesselShape
from models.vessels.synthesis.augmentation import simulate_camera, simulate_second_view
from models.vessels.synthesis.backgrounds import Background
from models.vessels.synthesis.batch_random import BatchRandom
from models.vessels.synthesis.compositing import sample_blood_absorption, sample_ground_absorption
from models.vessels.synthesis.distractors import DISTRACTORS
from models.vessels.synthesis.patterns import sample_log_uniform
from models.vessels.synthesis.tensor_ops import (
    blur_batch,
    compute_batch_features,
    dilate_batch,
    resize_batch,
)
from models.vessels.synthesis.vessel_tiles import TILE_SHAPE
from models.vessels.training.batch import TrainingBatch
from models.vessels.training.dataset import get_window_slices

_LAYER_PROBABILITIES = (0.72, 0.18)
_DISTRACTOR_PROBABILITIES = (0.45, 0.1)
_DENSITY_RANGE = (0.065, 0.55)
_BOLD_DENSITY_RANGE = (0.4, 1.3)
_BOLD_PROBABILITY = 0.2
_MIN_GREEN_LEVEL = 42
"""Vessels are invisible under darker pigment."""
_FALSE_POSITIVE_WEIGHT = 2.0
"""Of pixels away from any vessel, relative to those near one. Doubled in patches without any."""
_PAIR_FRACTION = 0.3
_MAX_PAIR_ZOOM = 1.5

Location = tuple[int, np.ndarray]
"""The index of a background, and a (row, column) in it."""


@dataclass(frozen=True)
class Tiles:
    """Drawn structures, on the training device."""

    vessels: Tensor
    """Shape (count, 4, rows, columns): see `draw_vessel_tile`."""
    distractors: Tensor
    """Shape (count, 1, rows, columns). Tile i is of `DISTRACTORS[i % len(DISTRACTORS)]`."""


@dataclass(frozen=True)
class Scenes:
    """A batch of patches. Each tensor has shape (count, channels, side, side)."""

    rgb: Tensor
    ground_truth: Tensor
    centre_line: Tensor
    shape_labels: Tensor
    """`VesselShape.label`, or 0 if unknown."""
    is_known: Tensor
    """0 where the background may have a real vessel without a pseudo-label."""
    visibility: Tensor
    """From 0 on the frame and under opaque distractors to 1 on skin."""


class SyntheticPatchSampler:
    """Samples `batch_size` patches of `patch_px`, a multiple of 16, and rescaled copies of some."""

    def __init__(
        self, backgrounds: Sequence[Background], tiles: Tiles, batch_size: int, patch_px: int
    ) -> None:
        self._tiles, self._batch_size, self._patch_px = tiles, batch_size, patch_px
        self._device = tiles.vessels.device
        self._pair_count = max(round(_PAIR_FRACTION * batch_size), 1)
        self._has_pseudo_labels = any(background.vessels.any() for background in backgrounds)
        self._vessel_points = _sample_occupied_points(tiles.vessels)
        self._distractor_points = _sample_occupied_points(tiles.distractors)
        self._planes = [_stack_planes(background).to(self._device) for background in backgrounds]
        self._vessel_locations: list[Location] = []
        self._negative_locations: list[Location] = []
        self._hard_negatives: list[Location] = []
        self._lesion_locations: list[Location] = []
        for index, background in enumerate(backgrounds):
            self._hard_negatives += [(index, np.array(at)) for at in background.hard_negatives]
            self._lesion_locations += [(index, at) for at in background.lesion_points]
            for box in background.boxes:
                rows, columns = box.get_slices(get_shape(background.rgb))
                centre = np.array([rows.start + rows.stop, columns.start + columns.stop]) // 2
                locations = self._vessel_locations if box.has_vessel else self._negative_locations
                locations.append((index, centre))

    def sample_batch(self, rng: Generator) -> TrainingBatch:
        """Return one batch, determined by `rng` alone."""
        scenes, count, side_px = self.sample_scenes(rng), self._pair_count, self._patch_px
        ground_truth = scenes.ground_truth
        has_vessels = ground_truth.amax((2, 3), keepdim=True)
        distant_weight = _FALSE_POSITIVE_WEIGHT * (2 - has_vessels)
        weight = distant_weight + (1 - distant_weight) * dilate_batch(ground_truth, 3)
        shapes = torch.cat([scenes.shape_labels == shape.label for shape in VesselShape], 1)
        targets = torch.cat(
            [ground_truth, weight * scenes.is_known, scenes.centre_line, shapes * ground_truth], 1
        )

        margin_px = round(side_px * (1 - 1 / rng.uniform(1.05, _MAX_PAIR_ZOOM)) / 2)
        crop = np.s_[:count, :, margin_px:-margin_px, margin_px:-margin_px]
        random = BatchRandom(rng, count, self._device)
        second_views = simulate_second_view(random, resize_batch(scenes.rgb[crop], side_px))
        targets = torch.cat([targets, resize_batch(targets[crop], side_px).clamp(min=0)])
        return TrainingBatch(
            features=compute_batch_features(torch.cat([scenes.rgb, second_views])),
            ground_truth=targets[:, :1].clamp(max=1),
            weight=targets[:, 1:2],
            centre_line=targets[:, 2:3],
            shape_targets=functional.avg_pool2d(targets[:, 3:], SHAPE_STRIDE_PX),
            # Without pseudo-labels, suppressing real vessels would minimise the consistency loss.
            consistency_pair_count=count if self._has_pseudo_labels else 0,
            consistency_margin_px=margin_px,
        )

    def sample_scenes(self, rng: Generator) -> Scenes:
        """Composite and augment `batch_size` patches."""
        random = BatchRandom(rng, self._batch_size, self._device)
        scenes = _tint_ground(random, self._crop_backgrounds(random))
        occluded = replace(scenes, rgb=torch.ones_like(scenes.rgb))
        for probability in _DISTRACTOR_PROBABILITIES:
            occluded = self._add_distractor(random, occluded, probability)
        scenes = replace(occluded, rgb=scenes.rgb)
        for probability in _LAYER_PROBABILITIES:
            scenes = self._add_vessels(random, scenes, probability)
        # Darker skin: melanin attenuates every layer.
        melanin = random.to_tensor([(0.72, 1, 1.2)] * random.count)
        skin = scenes.rgb * occluded.rgb * (-random.sample_uniform(0.2, 0.9, 0.1) * melanin).exp()
        return replace(scenes, rgb=simulate_camera(random, skin))

    def _sample_location(self, rng: Generator, is_paired: bool) -> Location:
        """Consistency matters most on real vessels, so most pairs are centred on them."""
        groups: tuple[list[Location], ...] = (
            self._vessel_locations,
            self._negative_locations,
            self._hard_negatives,
            self._lesion_locations,
            [],
        )
        weights = (0.65, 0.05, 0.05, 0.15, 0.1) if is_paired else (0, 0.22, 0.18, 0.35, 0.25)
        if locations := groups[rng.choice(len(groups), p=weights)]:
            index, centre = locations[rng.integers(len(locations))]
            return index, centre + self._sample_jitter(rng, 1)[0]
        index = int(rng.integers(len(self._planes)))
        return index, rng.uniform(0.05, 0.95, 2) * self._planes[index].shape[1:]

    def _sample_jitter(self, rng: Generator, count: int) -> np.ndarray:
        return rng.integers(-self._patch_px // 4, self._patch_px // 4, (count, 2))

    def _crop_backgrounds(self, random: BatchRandom) -> Scenes:
        is_paired = np.arange(random.count) < self._pair_count
        indices, centres = zip(
            *map(partial(self._sample_location, random.rng), is_paired), strict=True
        )
        sources = [self._planes[index] for index in indices]
        planes, grid = self._crop_windows(random, sources, centres, (0.7, 1.5), 0.65)
        field, ignore_mask, vessels = _warp_batch(planes[:, 3:6], grid, "bilinear").split(1, 1)
        return Scenes(
            rgb=_warp_batch(planes[:, :3], grid, "bicubic").clamp(0, 255),
            ground_truth=vessels,
            centre_line=torch.zeros_like(vessels),
            shape_labels=_warp_batch(planes[:, 6:], grid, "nearest"),
            is_known=torch.maximum(1 - ignore_mask, vessels),
            visibility=field,
        )

    def _crop_windows(
        self,
        random: BatchRandom,
        sources: Sequence[Tensor],
        centres: Iterable[np.ndarray],
        zooms: tuple[float, float],
        probability: float,
    ) -> tuple[Tensor, Tensor]:
        """Return windows around the (row, column) `centres`, and a grid that samples patches.

        The grid is rotated and zoomed with `probability`.
        """
        rng, count = random.rng, random.count
        window_px = min(self._patch_px * 7 // 4, TILE_SHAPE[0])
        windows, offsets_px = [], []
        for source, centre in zip(sources, centres, strict=True):
            rows, columns = get_window_slices(centre, window_px, source.shape[1:])
            windows.append(source[:, rows, columns])
            offsets_px.append(centre.astype(int) - (rows.start, columns.start) - window_px // 2)
        low, high = np.log(zooms)
        exponents = -rng.uniform(low, high, count) + 1j * rng.uniform(0, 2 * np.pi, count)
        factors = np.exp(exponents * (rng.random(count) < probability)) * self._patch_px
        max_offset_px = (window_px - self._patch_px * 3 // 4) // 2
        y, x = 2 * np.clip(offsets_px, -max_offset_px, max_offset_px).T
        entries = [factors.real, -factors.imag, x, factors.imag, factors.real, y]
        matrices = random.to_tensor(np.stack(entries, 1) / window_px).view(count, 2, 3)
        size = [count, 1, self._patch_px, self._patch_px]
        grid = functional.affine_grid(matrices, size, align_corners=False)
        return torch.stack(windows).float(), grid

    def _select_tiles(
        self, random: BatchRandom, tiles: Tensor, points: np.ndarray, indices: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """Return windows of the tiles at `indices`, each near one of its `points`, and a grid."""
        centres = points[indices, random.rng.integers(points.shape[1], size=random.count)]
        centres += self._sample_jitter(random.rng, random.count)
        sources = [tiles[index] for index in indices.tolist()]
        return self._crop_windows(random, sources, centres, (0.75, 1.45), 0.7)

    def _add_distractor(self, random: BatchRandom, scenes: Scenes, probability: float) -> Scenes:
        rng = random.rng
        indices = rng.integers(len(self._tiles.distractors), size=random.count)
        distractors = [DISTRACTORS[index % len(DISTRACTORS)] for index in indices]
        tiles, grid = self._select_tiles(
            random, self._tiles.distractors, self._distractor_points, indices
        )
        density = _warp_batch(tiles, grid, "bilinear") * random.sample_bernoulli(probability)
        peak = random.to_tensor([sample_log_uniform(rng, *d.density_range) for d in distractors])
        absorption = random.to_tensor([d.sample_absorption(rng) for d in distractors])
        is_opaque = random.to_tensor([distractor.is_opaque for distractor in distractors])
        opacity = torch.maximum(3 * density * is_opaque, 2.5 * density * peak - 1).clamp(0, 1)
        return replace(
            scenes,
            rgb=scenes.rgb * (-density * peak * absorption).exp(),
            ground_truth=scenes.ground_truth * (opacity < 0.5),
            visibility=scenes.visibility * (1 - opacity),
        )

    def _add_vessels(self, random: BatchRandom, scenes: Scenes, probability: float) -> Scenes:
        rng = random.rng
        indices = rng.integers(len(self._tiles.vessels), size=random.count)
        tiles, grid = self._select_tiles(random, self._tiles.vessels, self._vessel_points, indices)
        labels = _warp_batch(tiles[:, 3:], grid, "nearest")
        green = blur_batch(scenes.rgb[:, 1:2], 1.5)
        translucency = ((green - _MIN_GREEN_LEVEL) / 30 + 0.5).clamp(0, 1) * scenes.visibility
        # Most pairs show real vessels only.
        probabilities = np.where(np.arange(random.count) < self._pair_count, 0.3, 1) * probability
        translucency = translucency * random.to_tensor(rng.random(random.count) < probabilities)
        density, mask, centre_line = _warp_batch(tiles[:, :3], grid, "bilinear").split(1, 1)
        mask = mask * (translucency > 0.5)

        # Textured skin needs a higher density for a vessel to be visible.
        log_green = (green + 12).log()
        roughness = (log_green - blur_batch(log_green, 6)).abs().mean((2, 3), keepdim=True)
        min_peak = (6 * roughness).clamp(_DENSITY_RANGE[0], 0.13)
        peak = min_peak * (_DENSITY_RANGE[1] / min_peak) ** random.sample_uniform(0, 1)
        # Bold dots would be blood spots.
        is_dotted = ((tiles[:, 3:] == VesselShape.DOTTED.label) * tiles[:, 1:2]).amax((2, 3), True)
        is_bold = random.sample_bernoulli(_BOLD_PROBABILITY) * (1 - is_dotted)
        peak = peak.lerp(random.sample_log_uniform(*_BOLD_DENSITY_RANGE), is_bold)
        # The same density is less visible on dark skin.
        peak = peak * (100 / green.clamp(50, 100)).sqrt()
        absorption = random.to_tensor([sample_blood_absorption(rng) for _ in indices])
        absorption[:, 2:] += random.sample_uniform(0, 0.07)
        absorption[:, :1] += is_bold * random.sample_uniform(0, 0.12)
        return replace(
            scenes,
            rgb=scenes.rgb * (-density * translucency * peak * absorption).exp(),
            ground_truth=torch.maximum(scenes.ground_truth, mask),
            centre_line=torch.maximum(scenes.centre_line, centre_line * mask),
            shape_labels=torch.where(mask > 0, labels, scenes.shape_labels),
            is_known=torch.maximum(scenes.is_known, _extend_known(mask, peak)),
        )


def _sample_occupied_points(tiles: Tensor) -> np.ndarray:
    """Return 32 (row, column) points with some density for each tile, as (count, 32, 2)."""
    rng, step_px = np.random.default_rng(0), 4
    densities = tiles[:, 0, ::step_px, ::step_px].abs().cpu().numpy()
    points = [rng.choice(np.argwhere(plane >= 0.3 * plane.max()), 32) for plane in densities]
    return np.array(points) * step_px


def _extend_known(mask: Tensor, peak: Tensor) -> Tensor:
    """Return a drawn vessel's pixels, and its margin too if it dominates any real vessel there."""
    return torch.maximum(mask, dilate_batch(mask, 2) * (peak > 0.12))


def _tint_ground(random: BatchRandom, scenes: Scenes) -> Scenes:
    """Give some patches the pale, red, brown or violet ground of other lesions."""
    rgb, side_px = scenes.rgb, scenes.rgb.shape[-1]
    noise = random.sample_smooth_noise(128, side_px) + 0.25 * random.sample_smooth_noise(
        30, side_px
    )
    extent = (random.sample_uniform(0.5, 3) * noise + random.sample_uniform(0, 3)).sigmoid()
    extent = extent * blur_batch(scenes.visibility, 3)
    # A veil would make pseudo-labelled vessels invisible.
    has_no_vessels = 1 - scenes.ground_truth.amax((2, 3), keepdim=True)
    veil = 205 * (random.sample_normal(0.08) + random.sample_normal(0.03, 3)).exp()
    rgb = rgb.lerp(veil, extent * random.sample_uniform(0.1, 0.55, 0.18) * has_no_vessels)
    absorption = [sample_ground_absorption(random.rng) for _ in range(random.count)]
    attenuation = random.sample_uniform(0.08, 0.62, 0.42) * random.to_tensor(absorption)
    # Automatic exposure restores part of the least attenuated channel.
    exposure = attenuation.amin(1, keepdim=True) * random.sample_uniform(0, 0.8)
    return replace(scenes, rgb=rgb * (exposure - attenuation * extent).exp())


def _warp_batch(planes: Tensor, grid: Tensor, mode: str) -> Tensor:
    return functional.grid_sample(planes, grid, mode, "reflection", align_corners=False)


def _stack_planes(background: Background) -> Tensor:
    """Return RGB, field, ignore mask, vessels and shape labels, padded to at least a tile."""
    masks = (background.field, background.ignore_mask, background.vessels)
    planes = np.stack([*np.moveaxis(background.rgb, 2, 0), *masks, background.build_shape_labels()])
    padding = np.maximum(np.subtract(TILE_SHAPE, planes.shape[1:]), 0)
    return torch.from_numpy(np.pad(planes, [(0, 0), (0, padding[0]), (0, padding[1])], "reflect"))
