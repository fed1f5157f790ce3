"""The training samples of the ordered estimator's networks, with augmentation."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.strata.features.depth_profile import DepthProfile, build_context_features
from models.strata.inference.decoding import build_interface_mask
from models.strata.inference.mlp import sigmoid
from models.strata.training.anomalies import AnomalyType, synthesise_anomaly
from models.strata.training.dataset import AnnotatedStack

_LABEL_SMOOTHING_UM = 1.5
"""The scale of the soft targets, which are near 0.5 next to an annotated interface."""
_AUGMENTATIONS_PER_STACK = 3
_ANOMALIES_PER_STACK = 12
"""Of each type."""

type Samples = tuple[NDArray[np.float32], NDArray[np.float32]]
"""Inputs of shape (samples, features) and targets of shape (samples, outputs)."""


@dataclass(frozen=True)
class AnnotatedProfile:
    """The depth profile of a training stack, with its annotation."""

    example: AnnotatedStack
    profile: DepthProfile

    @property
    def interface_indices(self) -> NDArray[np.intp]:
        """The annotated surface and interfaces, as indices among the usable sections."""
        layout = self.profile.layout
        indices = self.example.get_interface_indices(layout.shape[0])
        return np.searchsorted(layout.usable_indices, indices)

    def build_targets(self, soft: bool = False) -> NDArray[np.float32]:
        """Return (sections, 4) targets for lying at or below the surface and each interface.

        If the surface is not annotated, its target is NaN above the viable epidermis.
        """
        depths_um, indices = self.profile.depths_um, self.interface_indices
        if soft:
            midpoints_um = np.concatenate([[-1e6], (depths_um[1:] + depths_um[:-1]) / 2, [1e6]])
            offsets_um = (depths_um[:, None] - midpoints_um[indices]).astype(np.float32)
            targets = sigmoid(offsets_um / _LABEL_SMOOTHING_UM)
        else:
            targets = build_interface_mask(indices, len(depths_um)).astype(np.float32)
        if self.example.annotation.surface is None:
            targets[: indices[1], 0] = np.nan
        return targets


def build_context_samples(stack: AnnotatedProfile, rng: np.random.Generator) -> Samples:
    """Return the context network's samples from `stack` and from augmented copies of it."""
    profile, targets = stack.profile, stack.build_targets(soft=True)
    samples = [(build_context_features(profile.features, profile.depths_um), targets)]
    for _ in range(_AUGMENTATIONS_PER_STACK):
        inputs, indices = _augment_features(profile, profile.features, rng)
        samples.append((inputs, targets[indices]))
    return concatenate_samples(samples)


def build_anomaly_samples(
    stack: AnnotatedProfile, normal_inputs: NDArray[np.float32], rng: np.random.Generator
) -> Samples:
    """Return `normal_inputs` as negatives, and synthetic plaques as positives of their own type."""
    samples = [(normal_inputs, np.zeros((len(normal_inputs), len(AnomalyType)), np.float32))]
    for anomaly_type in list(AnomalyType) * _ANOMALIES_PER_STACK:
        if anomaly := synthesise_anomaly(stack.profile, stack.interface_indices, anomaly_type, rng):
            features, is_anomalous = anomaly
            inputs, indices = _augment_features(stack.profile, features, rng)
            inputs = inputs[is_anomalous[indices]]
            targets = np.full((len(inputs), len(AnomalyType)), np.nan, np.float32)
            targets[:, anomaly_type] = 1
            samples.append((inputs, targets))
    return concatenate_samples(samples)


def concatenate_samples(samples: Iterable[Samples]) -> Samples:
    """Concatenate the inputs and the targets."""
    inputs, targets = zip(*samples, strict=True)
    return np.concatenate(inputs), np.concatenate(targets)


def _augment_features(
    profile: DepthProfile, features: NDArray[np.float32], rng: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.intp]]:
    """Crop, subsample and add noise. Returns the context features and their section indices."""
    depths_um = profile.depths_um
    # In the difference of the diagonals, tilt and curvature cancel and sampling noise remains.
    noise = np.array([1, -1, -1, 1], np.float32) / 4 @ profile.quarters
    max_stride = max(int(7 / np.median(np.diff(depths_um))), 1)
    start, end_crop = rng.integers((len(features) + 1) // 2, size=2) * (rng.random(2) < 0.7)
    indices = np.arange(start, len(features) - end_crop, rng.integers(max_stride) + 1)
    noisy = np.asarray(features[indices] + noise[indices] * rng.uniform(-2, 2), np.float32)
    return build_context_features(noisy, depths_um[indices]), indices
