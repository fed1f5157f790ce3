"""What the vessel model takes and gives."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.findings import Finding
from models.lesion.types import LesionFinding
from models.vessels.segmentation import VesselSegmentation


@dataclass(frozen=True, kw_only=True)
class VesselFinding(Finding):
    """`labels` is 1 on vessels, and has the shape (1, *source_shape)."""

    segmentation: VesselSegmentation | None = None
    """The network's output, from which `describe_lesion_vessels` describes a lesion."""
    lesion: LesionFinding | None = None
    """The outline that the analysis was given, for the summary image."""

    @property
    def mask(self) -> NDArray[np.bool_]:
        """The vessels, at the photograph's source shape."""
        return self.labels.view(np.bool_).reshape(self.labels.shape[1:])
