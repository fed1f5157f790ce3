"""The parameters that all stacks of one simulated subject share."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_PIGMENT = {"I": 0.0, "II": 0.25, "III": 0.7, "IV": 1.3}
_PHOTOTYPE_PROBABILITIES = (0.29, 0.32, 0.33, 0.06)


@dataclass(frozen=True)
class Subject:
    """The anatomy and optical contrast of one simulated subject."""

    name: str
    age_group: str
    phototype: str
    pigment: float
    """How much brighter the basal layer is than the rest of the epidermis."""
    corneum_um: float
    plate_um: float
    """Viable epidermis above the tips of the papillae."""
    papilla_height_um: float
    papillae_per_mm2: float
    furrow_depth_um: float
    cell_scale: float
    cell_disorder: float
    honeycomb_contrast: float
    fibre_contrast: float

    @classmethod
    def from_seed(cls, seed: int) -> Self:
        """Sample a subject. The same `seed` gives the same subject."""
        rng = np.random.default_rng([seed, 0])
        is_older = bool(rng.random() < 0.56)
        phototype = str(rng.choice(list(_PIGMENT), p=_PHOTOTYPE_PROBABILITIES))
        return cls(
            name=f"SIM{seed:04d}",
            age_group="50-70" if is_older else "20-30",
            phototype=phototype,
            pigment=_PIGMENT[phototype] * rng.uniform(0.6, 1.4),
            corneum_um=rng.uniform(14, 26),
            plate_um=rng.uniform(16, 27) if is_older else rng.uniform(19, 30),
            papilla_height_um=rng.uniform(12, 26) if is_older else rng.uniform(20, 34),
            papillae_per_mm2=rng.uniform(35, 70) if is_older else rng.uniform(65, 110),
            furrow_depth_um=rng.uniform(15, 55) if is_older else rng.uniform(8, 35),
            cell_scale=rng.uniform(0.85, 1.2),
            cell_disorder=rng.uniform(0.18, 0.32) if is_older else rng.uniform(0.12, 0.22),
            honeycomb_contrast=rng.uniform(0.35, 1.0),
            fibre_contrast=rng.uniform(0.35, 1.0),
        )
