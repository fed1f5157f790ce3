"""The tensors of one training step."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class TrainingBatch:
    """Tensors of shape (count, channels, side, side), on the training device."""

    features: Tensor
    ground_truth: Tensor
    """The vessel fraction of each pixel."""
    weight: Tensor
    """The loss weight; 0 where the ground truth is unknown."""
    centre_line: Tensor | None = None
    shape_targets: Tensor | None = None
    """The fraction of each cell of `SHAPE_STRIDE_PX` that each `VesselShape` covers."""
    consistency_pair_count: int = 0
    """The last this many patches are second views of the first. Their predictions are compared,
    also where the ground truth is unknown."""
    consistency_margin_px: int = 0
    """A second view omits this margin of its first view, and is enlarged to the patch size."""
