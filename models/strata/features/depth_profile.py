"""The feature vectors of a stack along its depth, which are the ordered estimator's input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from models.strata.features.pca import SectionFeatures
from models.strata.preprocessing import TILE_UM, Layout

_NEIGHBOURHOODS_UM = ((0, 1), (-6, 3), (6, 3), (-16, 6), (16, 6))
"""How far above or below a section its context is sampled, and over what spread."""


@dataclass(frozen=True)
class DepthProfile:
    """The PCA features of each usable section or tile."""

    layout: Layout
    quarters: NDArray[np.float32]
    """(parts, quarters, components)."""
    novelty_score: float
    """The median over the parts of the PCA residual."""

    @classmethod
    def from_sections(cls, layout: Layout, sections: Sequence[SectionFeatures]) -> Self:
        """Collect the features of the parts at `layout.usable_indices`."""
        quarters, novelty_score = zip(*sections, strict=True)
        return cls(layout, np.array(quarters), float(np.median(novelty_score)))

    @property
    def features(self) -> NDArray[np.float32]:
        """Shape (parts, components): the mean over the quarters."""
        return np.asarray(self.quarters.mean(axis=1))

    @property
    def depths_um(self) -> NDArray[np.float64]:
        """The depths of the usable sections, from the first section."""
        return self.layout.depths_um[self.layout.usable_indices]

    @property
    def noise(self) -> float:
        """Relative sampling noise: 1 for a field of TILE_UM or more, higher for a smaller one."""
        return float(max(TILE_UM / np.sqrt(self.layout.field_um.prod()), 1) ** 0.5)


def build_context_features(
    features: NDArray[np.float32], depths_um: NDArray[np.float64]
) -> NDArray[np.float32]:
    """Concatenate each section's features with those at fixed distances above and below it."""
    return np.hstack(
        [
            smooth_over_depth(features, depths_um, *neighbourhood)
            for neighbourhood in _NEIGHBOURHOODS_UM
        ]
    )


def smooth_over_depth(
    values: NDArray[np.float32], depths_um: NDArray[np.float64], offset_um: float, spread_um: float
) -> NDArray[np.float32]:
    """Return, for each section, a Gaussian mean of `values` around its depth plus `offset_um`."""
    target_depths_um = np.clip(depths_um + offset_um, depths_um[0], depths_um[-1])
    distances = (((target_depths_um[:, None] - depths_um) / spread_um) ** 2).astype(np.float32)
    weights = np.exp(np.maximum(distances.min(axis=1, keepdims=True) - distances, -60) / 2)
    return np.asarray(weights @ values / weights.sum(axis=1, keepdims=True))
